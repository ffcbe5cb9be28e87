//! Where events wait for a shipper.
//!
//! - A line is in its file when `append` returns, so a crash of the process loses none. It is
//!   fsynced about 100 ms later, or by `sync`.
//! - Each journal has files of its own, one a day (UTC), so processes can share a folder.
//! - A line stays in memory until it is fsynced. After a failed write it is tried again, and after a
//!   failed fsync, or if its file is gone, it goes to a new file. Past 8 MiB, new lines are dropped.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Error, event};

const MAX_UNSYNCED_BYTES: usize = 8 << 20;
const SYNC_AFTER: Duration = Duration::from_millis(100);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SECONDS_A_DAY: i64 = 24 * 3600;

pub trait Spool: Send + Sync {
    /// `line` ends in a newline.
    fn append(&self, line: &[u8]) -> Result<(), Unwritten>;

    /// Makes durable all that was appended and not dropped.
    fn sync(&self) -> io::Result<()>;
}

#[derive(Debug, thiserror::Error)]
pub enum Unwritten {
    #[error("a record is held in memory until it can be written: {0}")]
    Delayed(io::Error),
    #[error("a record was lost: {0}")]
    Dropped(io::Error),
}

/// Appends to `NAME-YYYY-MM-DD-RANDOM.ndjson`, with mode 0600.
pub struct Journal {
    shared: Arc<Shared>,
    wake: SyncSender<()>,
}

struct Shared {
    dir: PathBuf,
    name: String,
    state: Mutex<State>,
    /// Held through an fsync, which leaves `state` free for appends.
    syncing: Mutex<()>,
}

#[derive(Default)]
struct State {
    current: Option<Current>,
    /// Whole lines, of which the first `written` bytes are in a file.
    unsynced: Vec<u8>,
    written: usize,
}

struct Current {
    file: Arc<File>,
    day: i64,
    is_name_durable: bool,
}

impl Journal {
    /// `on_failure` hears of each fsync that fails in the background.
    pub fn open(
        dir: &Path,
        name: &str,
        on_failure: impl Fn(&io::Error) + Send + 'static,
    ) -> Result<Self, Error> {
        let failed = |cause| Error::File { action: "write in", path: dir.into(), cause };
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed)?;
        tempfile::tempfile_in(dir).map_err(failed)?;
        let (state, syncing) = Default::default();
        let shared = Arc::new(Shared { dir: dir.into(), name: name.into(), state, syncing });
        let ((wake, woken), weak) = (mpsc::sync_channel(1), Arc::downgrade(&shared));
        thread::Builder::new()
            .spawn(move || keep_synced(&weak, &woken, on_failure))
            .map_err(failed)?;
        Ok(Self { shared, wake })
    }
}

fn keep_synced(shared: &Weak<Shared>, woken: &Receiver<()>, on_failure: impl Fn(&io::Error)) {
    while woken.recv().is_ok() {
        thread::sleep(SYNC_AFTER);
        while let Some(Err(cause)) = shared.upgrade().map(|shared| shared.sync()) {
            on_failure(&cause);
            thread::sleep(RETRY_AFTER);
        }
    }
}

impl Spool for Journal {
    fn append(&self, line: &[u8]) -> Result<(), Unwritten> {
        let mut state = lock(&self.shared.state);
        if state.unsynced.len() >= MAX_UNSYNCED_BYTES {
            drop(state);
            self.sync().map_err(Unwritten::Dropped)?;
            state = lock(&self.shared.state);
        }
        state.end_the_day();
        state.unsynced.extend_from_slice(line);
        let _ = self.wake.try_send(()); // If it is full, a sync is due already.
        self.shared.write_out(&mut state).map_err(Unwritten::Delayed)
    }

    fn sync(&self) -> io::Result<()> {
        self.shared.sync()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let _ = self.sync(); // A caller that must know has called it already.
    }
}

impl State {
    /// A file ends only after a whole line, and once it is durable.
    fn end_the_day(&mut self) {
        let is_over = |current: &mut Current| {
            current.day != today() && current.is_name_durable && current.file.sync_data().is_ok()
        };
        if self.written == self.unsynced.len() {
            self.current.take_if(is_over);
        }
    }
}

impl Shared {
    fn write_out(&self, state: &mut State) -> io::Result<()> {
        while state.written < state.unsynced.len() {
            let current = match &mut state.current {
                Some(current) => current,
                none => none.insert(self.create()?),
            };
            match (&*current.file).write(&state.unsynced[state.written..]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => state.written += length,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn create(&self) -> io::Result<Current> {
        let (now, unique) = (Timestamp::now(), hex::encode(event::random::<6>()));
        let path = self.dir.join(format!("{}-{}-{unique}.ndjson", self.name, now.strftime("%F")));
        let file = File::options().append(true).create_new(true).mode(0o600).open(path)?;
        Ok(Current {
            file: file.into(),
            day: now.as_second() / SECONDS_A_DAY,
            is_name_durable: false,
        })
    }

    fn sync(&self) -> io::Result<()> {
        let _only_one = lock(&self.syncing);
        let mut state = lock(&self.state);
        self.write_out(&mut state)?;
        let (length, Some(current)) = (state.written, &state.current) else { return Ok(()) };
        if length == 0 {
            return Ok(());
        }
        let (file, is_name_durable) = (current.file.clone(), current.is_name_durable);
        drop(state);
        let synced = self.make_durable(&file, is_name_durable);
        let mut state = lock(&self.state);
        if synced.is_ok() {
            state.unsynced.drain(..length);
            state.written -= length;
            let same = state.current.as_mut().filter(|current| Arc::ptr_eq(&current.file, &file));
            same.into_iter().for_each(|current| current.is_name_durable = true);
        } else {
            // The kernel may have thrown the pages away, and would call the next fsync a success.
            (state.current, state.written) = (None, 0);
        }
        synced
    }

    fn make_durable(&self, file: &File, is_name_durable: bool) -> io::Result<()> {
        file.sync_data()?;
        if file.metadata()?.nlink() == 0 {
            return Err(io::Error::new(io::ErrorKind::NotFound, "the file was deleted"));
        }
        if is_name_durable { Ok(()) } else { File::open(&self.dir)?.sync_all() }
    }
}

fn today() -> i64 {
    Timestamp::now().as_second() / SECONDS_A_DAY
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
