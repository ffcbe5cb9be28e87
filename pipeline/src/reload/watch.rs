//! Notices that a file which a plan was built from has changed.
//!
//! It asks what each path leads to now, four times a second. So a rename over the file, a swapped
//! symlink on the way to it and a network file system all look like any other change.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealpipe_policy::signature_files;

use crate::modules::list_folder;

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// By path, and whether signatures lie beside it.
#[derive(Clone, Default, PartialEq)]
pub struct Watched(BTreeMap<(PathBuf, bool), Look>);

/// The device, inode, size and time of change of each file that a path stands for.
type Look = Vec<(PathBuf, Option<(u64, u64, u64, i64, i64)>)>;

impl Watched {
    pub fn add(&mut self, path: &Path, is_signed: bool) {
        self.0.entry((path.into(), is_signed)).or_insert_with(|| look(path, is_signed));
    }

    /// The same paths, as they are now.
    pub fn again(&self) -> Self {
        Self(self.0.keys().map(|key| (key.clone(), look(&key.0, key.1))).collect())
    }

    pub fn extend(&mut self, other: Self) {
        for (key, look) in other.0 {
            self.0.entry(key).or_insert(look);
        }
    }

    /// Returns once something has changed and then stood still, so that a copy has time to finish.
    pub async fn changed(&self) {
        let mut last = self.clone();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let before = last.clone();
            let Ok(now) = tokio::task::spawn_blocking(move || before.again()).await else {
                continue;
            };
            if now != *self && now == last {
                return;
            }
            last = now;
        }
    }
}

fn look(path: &Path, is_signed: bool) -> Look {
    let mut paths = if is_signed { signature_files(path) } else { Vec::new() };
    let mut in_folder = Vec::new();
    if list_folder(path, "", &mut in_folder).is_err() {
        paths.push(path.into());
    }
    paths.extend(in_folder.into_iter().map(|(_, path)| path));
    paths.sort();
    let identified = |path: PathBuf| {
        let file = fs::metadata(&path).ok();
        (path, file.map(|f| (f.dev(), f.ino(), f.size(), f.ctime(), f.ctime_nsec())))
    };
    paths.into_iter().map(identified).collect()
}
