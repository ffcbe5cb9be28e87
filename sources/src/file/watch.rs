//! Change notifications for folders. They only make the source look sooner: it polls as well.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use sealpipe_core::disk::{Disk, FileId, RealDisk};
use tokio::sync::Notify;

/// Past this many written files, a scan is as cheap as looking at each.
const MAX_WRITTEN: usize = 4096;

#[derive(Default)]
pub struct Changes {
    pub written: HashSet<PathBuf>,
    /// A name came or went, or notifications were lost.
    pub needs_scan: bool,
}

#[derive(Default)]
struct Inbox {
    changes: Mutex<Changes>,
    bell: Notify,
}

impl Inbox {
    fn changes(&self) -> MutexGuard<'_, Changes> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn post(&self, event: notify::Result<Event>) {
        let mut changes = self.changes();
        match event {
            Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. })
                if changes.written.len() < MAX_WRITTEN =>
            {
                changes.written.extend(paths);
            }
            _ => changes.needs_scan = true,
        }
        self.bell.notify_one();
    }
}

#[derive(Default)]
pub struct Watch {
    watcher: Option<RecommendedWatcher>,
    inbox: Arc<Inbox>,
    dirs: BTreeSet<(PathBuf, FileId)>,
    /// Whether every folder is watched.
    pub is_complete: bool,
}

impl Watch {
    /// Watches these folders and no others. True if one is new, and so may have changed unseen.
    pub fn update(&mut self, dirs: &BTreeSet<PathBuf>) -> bool {
        let inbox = self.inbox.clone();
        let start = || {
            let config = Config::default().with_event_kinds(EventKindMask::CORE);
            RecommendedWatcher::new(move |event| inbox.post(event), config).ok()
        };
        self.watcher = self.watcher.take().or_else(start);
        let Some(watcher) = &mut self.watcher else { return false };
        // A folder that was deleted and made again needs a new watch.
        let identified = |dir: &PathBuf| Some((dir.clone(), RealDisk.stat(dir).ok()?.id));
        let wanted: BTreeSet<_> = dirs.iter().filter_map(identified).collect();
        self.dirs.retain(|dir| {
            wanted.contains(dir) || {
                let _ = watcher.unwatch(&dir.0); // Deleting a folder has ended its watch already.
                false
            }
        });
        let before = self.dirs.len();
        for dir in &wanted {
            if !self.dirs.contains(dir)
                && watcher.watch(&dir.0, RecursiveMode::NonRecursive).is_ok()
            {
                self.dirs.insert(dir.clone());
            }
        }
        self.is_complete = !wanted.is_empty() && self.dirs.len() == wanted.len();
        self.dirs.len() > before
    }

    /// Cancel safe.
    pub async fn changes(&self) -> Changes {
        self.inbox.bell.notified().await;
        std::mem::take(&mut self.inbox.changes())
    }
}
