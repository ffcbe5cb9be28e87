//! Holds a cursor for each file, and decides which one reads next.
//!
//! - Files take turns, but a rotated file is read to its end before the one that replaced it.
//! - At most `max_open` files are open, however many are tracked.

mod identify;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use sealpipe_core::disk::FileId;

use super::checkpoint::{Checkpoint, Position};
use super::cursor::{Cursor, Progress, Reading, Tools};
use super::finder::Found;
use crate::decode::Piece;

/// After this much quiet, a rotated file's unfinished last line is taken as it is.
const FINISHED_AFTER: Duration = Duration::from_secs(5);
/// How long a quiet file is held open after it has left the listed folders.
const LINGER: Duration = Duration::from_secs(60);
/// How many files take turns. The others wait for one of them to catch up.
const TAKING_TURNS: usize = 64;

/// Cursors are numbered from the oldest file to the newest.
pub type Serial = u64;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Known from the checkpoint alone.
    Restored,
    Included,
    /// In a listed folder, under a name that no pattern includes.
    Rotated,
    /// Deleted or moved away, but still open.
    Unlisted,
    Lost {
        cause: Loss,
        searched: bool,
    },
    /// Forgotten once all that was sent from it is delivered.
    Retired,
}

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Truncated,
    Gone,
    GoneWhileStopped,
}

struct Tracked {
    cursor: Cursor,
    state: State,
}

/// Something for the source to send.
pub struct Outgoing {
    pub path: PathBuf,
    pub piece: Option<Piece>,
    pub token: Token,
}

/// Goes back to [`Tracker::delivered`]. With no position, the cursor is to be forgotten.
pub struct Token(Serial, Option<Position>);

pub struct Tracker {
    tools: Tools,
    once: bool,
    max_open: usize,
    since: SystemTime,
    files: BTreeMap<Serial, Tracked>,
    by_id: HashMap<FileId, Serial>,
    next_serial: Serial,
    open: BTreeSet<Serial>,
    /// Cursors that may have something to read.
    ready: BTreeSet<Serial>,
    last_turn: Serial,
    /// Files that look like copies, with their size and when they reached it.
    suspects: HashMap<FileId, (u64, Instant)>,
    pub outgoing: VecDeque<Outgoing>,
    /// Files that could not be read. The next scan tries them again.
    pub failures: Vec<(PathBuf, io::Error)>,
    pub needs_scan: bool,
    pub needs_save: bool,
    pub unsaved_bytes: u64,
}

impl Tracker {
    pub fn new(tools: Tools, checkpoint: Checkpoint, once: bool, max_open: usize) -> Self {
        let mut tracker = Self {
            tools,
            once,
            max_open,
            since: checkpoint.since,
            files: BTreeMap::new(),
            by_id: HashMap::new(),
            next_serial: 0,
            open: BTreeSet::new(),
            ready: BTreeSet::new(),
            last_turn: 0,
            suspects: HashMap::new(),
            outgoing: VecDeque::new(),
            failures: Vec::new(),
            needs_scan: true,
            needs_save: false,
            unsaved_bytes: 0,
        };
        for entry in checkpoint.files {
            // One file has two entries from its truncation until the report of it is delivered.
            if let Some(&older) = tracker.by_id.get(&entry.id) {
                tracker.lose(older, Loss::Truncated);
            }
            tracker.add(Cursor::restore(entry), State::Restored);
        }
        tracker
    }

    pub fn take_checkpoint(&mut self) -> Checkpoint {
        (self.needs_save, self.unsaved_bytes) = (false, 0);
        let files = self.files.values().map(|tracked| tracked.cursor.entry()).collect();
        Checkpoint { since: self.since, files }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether a file that is `included`, or has more to read, is followed under another name.
    pub fn follows_rotated(&self, included: impl Fn(&Path) -> bool) -> bool {
        self.files.values().any(|Tracked { cursor, state }| {
            *state == State::Rotated
                && cursor.file.path != cursor.live_name
                && (included(&cursor.live_name) || cursor.unread_bytes() > 0)
        })
    }

    pub fn unread_bytes(&self) -> i64 {
        let current = self.by_id.values();
        current.map(|serial| self.files[serial].cursor.unread_bytes()).sum()
    }

    /// Notes that a file was written to. If it is tracked, returns the change in unread bytes.
    pub fn touch(&mut self, path: &Path) -> Option<i64> {
        let found = Found::at(path)?;
        let serial = *self.by_id.get(&found.id)?;
        self.ready.insert(serial);
        let cursor = &mut self.tracked(serial).cursor;
        let before = cursor.unread_bytes();
        cursor.file.size = found.size;
        Some(cursor.unread_bytes() - before)
    }

    pub fn delivered(&mut self, Token(serial, position): Token) {
        match position {
            Some(position) => {
                let before =
                    std::mem::replace(&mut self.tracked(serial).cursor.delivered, position);
                self.unsaved_bytes += position.mark.end.saturating_sub(before.mark.end);
            }
            None => drop(self.files.remove(&serial)),
        }
        self.needs_save = true;
    }

    /// Reads about one batch from the file whose turn it is. Returns the change in unread bytes.
    pub fn read(&mut self) -> i64 {
        let Some(serial) = self.next_turn() else { return 0 };
        let (unread, mut progress) = (self.files[&serial].cursor.unread_bytes(), Vec::new());
        let reading = self.read_from(serial, &mut progress);
        self.send(serial, progress);
        self.note_open(serial);
        if !matches!(reading, Ok(Reading::More)) {
            self.ready.remove(&serial);
        }
        let Tracked { cursor, state } = &self.files[&serial];
        match reading {
            Err(error) => self.failed(serial, error),
            Ok(Reading::Truncated) => self.lose(serial, Loss::Truncated),
            Ok(Reading::CaughtUp) if *state == State::Unlisted && cursor.quiet_for() > LINGER => {
                self.retire(serial, None);
            }
            Ok(_) => {}
        }
        self.files[&serial].cursor.unread_bytes() - unread
    }

    fn read_from(&mut self, serial: Serial, progress: &mut Vec<Progress>) -> io::Result<Reading> {
        let cursor = &mut self.files.get_mut(&serial).expect("it is tracked").cursor;
        let reading = cursor.read(&self.tools, progress)?;
        if reading == Reading::CaughtUp {
            cursor.send_whole_tail(progress);
            if cursor.has_loose_end() && self.is_finished(serial) {
                self.tracked(serial).cursor.finish(progress)?;
            }
        }
        Ok(reading)
    }

    fn is_finished(&self, serial: Serial) -> bool {
        let Tracked { cursor, state } = &self.files[&serial];
        let is_successor = |(_, newer): (_, &Tracked)| newer.cursor.live_name == cursor.live_name;
        self.once
            || cursor.quiet_for() > FINISHED_AFTER
                && (*state != State::Included
                    || cursor.is_gzip()
                    || self.files.range(serial + 1..).any(is_successor))
    }

    fn next_turn(&mut self) -> Option<Serial> {
        // One pass over files that are complete goes in order.
        let turns = self.ready.iter().take(if self.once { 1 } else { TAKING_TURNS });
        let turn = turns.copied().find(|serial| *serial > self.last_turn);
        self.last_turn = turn.or(self.ready.first().copied())?;
        let live_name = |serial| self.files[serial].cursor.live_name.as_os_str();
        self.ready.iter().find(|older| live_name(*older) == live_name(&self.last_turn)).copied()
    }

    fn tracked(&mut self, serial: Serial) -> &mut Tracked {
        self.files.get_mut(&serial).expect("a cursor stays until its last token is back")
    }

    fn add(&mut self, cursor: Cursor, state: State) -> Serial {
        let serial = self.next_serial;
        self.next_serial += 1;
        self.by_id.insert(cursor.file.id, serial);
        self.files.insert(serial, Tracked { cursor, state });
        self.needs_save = true;
        serial
    }

    fn send(&mut self, serial: Serial, progress: Vec<Progress>) {
        let path = &self.files[&serial].cursor.file.path;
        self.outgoing.extend(progress.into_iter().map(|(piece, position)| Outgoing {
            path: path.clone(),
            piece,
            token: Token(serial, Some(position)),
        }));
    }

    fn failed(&mut self, serial: Serial, error: io::Error) {
        let file = &mut self.tracked(serial).cursor.file;
        file.modified = UNIX_EPOCH; // So that the next scan takes it for changed.
        let path = file.path.clone();
        if error.kind() == io::ErrorKind::NotFound {
            self.needs_scan = true;
        } else {
            self.failures.push((path, error));
        }
    }

    /// Parts a cursor from its file.
    fn detach(&mut self, serial: Serial, state: State) {
        let tracked = self.tracked(serial);
        tracked.state = state;
        tracked.cursor.close();
        let id = tracked.cursor.file.id;
        if self.by_id.get(&id) == Some(&serial) {
            self.by_id.remove(&id);
        }
        self.open.remove(&serial);
        self.ready.remove(&serial);
    }

    fn lose(&mut self, serial: Serial, cause: Loss) {
        self.detach(serial, State::Lost { cause, searched: false });
        self.needs_scan = true;
    }

    fn retire(&mut self, serial: Serial, notice: Option<Piece>) {
        self.detach(serial, State::Retired);
        let path = self.files[&serial].cursor.file.path.clone();
        self.outgoing.push_back(Outgoing { path, piece: notice, token: Token(serial, None) });
    }

    /// Closes the files that are least needed, if this one has made too many.
    fn note_open(&mut self, serial: Serial) {
        if self.files[&serial].cursor.is_open() {
            self.open.insert(serial);
        }
        if self.open.len() <= self.max_open {
            return;
        }
        let mut others: Vec<_> =
            self.open.iter().copied().filter(|other| *other != serial).collect();
        others.sort_by_cached_key(|other| {
            let Tracked { cursor, state } = &self.files[other];
            let idle_for = (!self.ready.contains(other)).then(|| cursor.quiet_for());
            // Of those with work left, the newest reads last, and an unlisted one cannot reopen.
            (idle_for, *state != State::Unlisted, *other)
        });
        for spare in others.split_off(others.len() - others.len() / 8 - 1) {
            self.open.remove(&spare);
            self.tracked(spare).cursor.close();
        }
    }
}
