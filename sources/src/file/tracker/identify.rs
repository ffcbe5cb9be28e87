//! Works out which file on disk is which cursor's.
//!
//! - A file is known by its device, inode and birth time, and must still hold the bytes that were
//!   read from it. Two files that start alike are therefore two files.
//! - A cursor whose file is truncated or gone moves to a copy that holds those bytes, plain or gzip.
//!   It looks twice, since one listing can miss a file that is being renamed.
//! - A file that appears under a rotated name is read even if no pattern includes it, unless it is
//!   older than the source's first run.
//! - In doubt, events are repeated and never skipped.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use sealpipe_core::disk::FileId;

use super::{Loss, Serial, State, Tracked, Tracker};
use crate::decode::{Piece, Window};
use crate::file::checkpoint::Position;
use crate::file::content::Content;
use crate::file::cursor::{Cursor, GAP};
use crate::file::finder::{Found, Listing, live_name};

const TRUNCATED: &str = "file_truncated";
/// How long a new file that looks like a copy is left alone, for its original to be truncated.
const COPY_WAIT: Duration = Duration::from_secs(10);

type Listed = HashMap<FileId, (Found, State)>;

impl Tracker {
    /// Brings the cursors up to date. With `skip_existing`, new ones start at their file's end.
    pub fn scan(&mut self, listing: Listing, skip_existing: bool) {
        self.needs_scan = false;
        self.failures.extend(listing.unreadable);
        // A reload can give a sink a file that was being read.
        for found in &listing.own {
            if let Some(&serial) = self.by_id.get(&found.id) {
                self.retire(serial, None);
            }
        }
        let mut included = listing.included;
        // Of several names for one file, the same one wins each time.
        included.sort_by(|a, b| b.path.cmp(&a.path));
        let rotated = listing.rotated.into_iter().map(|found| (found, State::Rotated));
        let mut unclaimed: Listed = rotated
            .chain(included.into_iter().map(|found| (found, State::Included)))
            .map(|(found, state)| (found.id, (found, state)))
            .collect();
        self.locate(&mut unclaimed, &listing.others);
        self.follow_copies(&mut unclaimed, &listing.others);
        self.admit(unclaimed, skip_existing);
    }

    fn serials(&self, filter: impl Fn(State) -> bool) -> Vec<Serial> {
        let chosen = self.files.iter().filter(|(_, tracked)| filter(tracked.state));
        chosen.map(|(serial, _)| *serial).collect()
    }

    /// Finds each cursor's own file, and takes it out of `unclaimed`.
    fn locate(&mut self, unclaimed: &mut Listed, others: &[PathBuf]) {
        let others = LazyCell::new(|| -> HashMap<_, _> {
            others
                .iter()
                .filter_map(|path| Found::at(path))
                .map(|found| (found.id, found))
                .collect()
        });
        let has_news = unclaimed.keys().any(|id| !self.by_id.contains_key(id));
        let has_file =
            |state| !matches!(state, State::Retired | State::Lost { cause: Loss::Truncated, .. });
        for serial in self.serials(has_file) {
            let Tracked { cursor, state } = self.tracked(serial);
            let id = cursor.file.id;
            let unlisted = || {
                let in_place = Found::at(&cursor.file.path).filter(|found| found.id == id);
                Some((in_place.or_else(|| others.get(&id).cloned())?, State::Rotated))
            };
            let Some((found, new_state)) = unclaimed.remove(&id).or_else(unlisted) else {
                match *state {
                    State::Lost { .. } => {}
                    State::Restored => self.lose(serial, Loss::GoneWhileStopped),
                    _ if cursor.is_open() => {
                        *state = State::Unlisted;
                        self.ready.insert(serial);
                    }
                    _ => self.lose(serial, Loss::Gone),
                }
                continue;
            };
            let old = std::mem::replace(&mut cursor.file, found.clone());
            let is_changed = (old.size, old.modified) != (found.size, found.modified);
            let has_work = is_changed || cursor.has_loose_end();
            *state = new_state;
            // A truncation must be known before its copy is taken for a new file.
            if is_changed && has_news && cursor.is_intact().is_ok_and(|is_intact| !is_intact) {
                cursor.file = old;
                self.lose(serial, Loss::Truncated);
                unclaimed.insert(id, (found, new_state));
                continue;
            }
            self.needs_save |= (old.size, old.path) != (found.size, found.path);
            self.by_id.insert(id, serial);
            self.ready.extend(has_work.then_some(serial));
            self.note_open(serial);
        }
    }

    fn follow_copies(&mut self, unclaimed: &mut Listed, others: &[PathBuf]) {
        for serial in self.serials(|state| matches!(state, State::Lost { .. } | State::Unlisted)) {
            let Tracked { cursor, state } = &self.files[&serial];
            let (path, offset, state) = (cursor.file.path.clone(), cursor.sent.mark.end, *state);
            let is_truncated = matches!(state, State::Lost { cause: Loss::Truncated, .. });
            let notice = |reason, message| Some(Piece::Notice { offset, reason, message });
            let others = if state == State::Unlisted { &[] } else { others };
            if let Some((copy, new_state, mark)) = self.find_copy(cursor, unclaimed, others) {
                if is_truncated {
                    let message = format!(
                        "the file was truncated; the rest is read from its copy {}, \
                         which lacks anything written between the copying and the truncation",
                        copy.path.display()
                    );
                    let token = super::Token(serial, Some(cursor.sent));
                    self.outgoing.push_back(super::Outgoing {
                        path,
                        piece: notice(TRUNCATED, message),
                        token,
                    });
                }
                unclaimed.remove(&copy.id);
                self.detach(serial, new_state);
                self.by_id.insert(copy.id, serial);
                self.ready.insert(serial);
                let mut progress = Vec::new();
                self.tracked(serial).cursor.move_to(copy, mark, &mut progress);
                self.send(serial, progress);
                continue;
            }
            let State::Lost { cause, searched } = state else { continue };
            if !searched {
                self.tracked(serial).state = State::Lost { cause, searched: true };
                self.needs_scan = true;
                continue;
            }
            let lost = "and no copy was found, so anything written after this offset is lost";
            let notice = match cause {
                Loss::Truncated => notice(TRUNCATED, format!("the file was truncated {lost}")),
                _ if cursor.has_loose_end() => {
                    notice(GAP, format!("the file went away before it was read to its end {lost}"))
                }
                Loss::GoneWhileStopped if path == cursor.live_name && path.exists() => {
                    notice(GAP, format!("the file was replaced while sealpipe was stopped {lost}"))
                }
                _ => None,
            };
            self.retire(serial, notice);
        }
    }

    /// The file with a related name that holds the most of what the cursor has read.
    fn find_copy(
        &self,
        cursor: &Cursor,
        unclaimed: &Listed,
        others: &[PathBuf],
    ) -> Option<(Found, State, Window)> {
        let stem = cursor.live_name.file_stem()?.as_encoded_bytes();
        let is_related = |path: &Path| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(stem))
        };
        let others =
            others.iter().filter(|path| is_related(path)).filter_map(|path| Found::at(path));
        let listed = unclaimed.values().filter(|(found, _)| is_related(&found.path)).cloned();
        let candidates = listed.chain(others.map(|found| (found, State::Rotated)));
        let copies = candidates.filter_map(|(found, state)| {
            if found.id == cursor.file.id || self.by_id.contains_key(&found.id) {
                return None;
            }
            let is_same_file = found.id.is_same_but_for_device(cursor.file.id);
            let mark = cursor.mark_in(&Content::open(&found).ok()?).ok()??;
            let holds_all = mark == cursor.sent.mark;
            let is_copy = if state == State::Included && live_name(&found.path) == found.path {
                // A new file that is being written to may well start with the same few lines.
                let is_named_for_it = extends(&found.path, &cursor.file.path);
                holds_all && (is_same_file || is_named_for_it && mark.end >= Window::BYTES as u64)
            } else {
                holds_all || found.modified >= self.since
            };
            // A file that is still open is given up only for a copy of all of it.
            let is_complete = holds_all && !cursor.has_loose_end();
            (is_copy && (is_complete || !cursor.is_open())).then_some((found, state, mark))
        });
        copies.max_by_key(|(found, _, mark)| (mark.end, found.modified))
    }

    /// Gives each new file a cursor.
    fn admit(&mut self, unclaimed: Listed, skip_existing: bool) {
        let is_wanted = |(found, state): &(Found, State)| {
            *state == State::Included || found.modified >= self.since
        };
        let mut new: Vec<_> = unclaimed.into_values().filter(is_wanted).collect();
        new.sort_by_cached_key(|(found, _)| {
            let live = live_name(&found.path);
            (live.clone(), live == found.path, found.modified, found.path.clone())
        });
        let (suspects, first_new) = (std::mem::take(&mut self.suspects), self.next_serial);
        for (found, state) in new {
            let grew = (found.size, Instant::now());
            let (_, since) =
                *suspects.get(&found.id).filter(|was| was.0 == grew.0).unwrap_or(&grew);
            if since.elapsed() < COPY_WAIT && self.may_be_a_copy(&found, state, first_new) {
                self.suspects.insert(found.id, (found.size, since));
                continue;
            }
            let end = || Content::open(&found)?.end(found.size);
            let start = if skip_existing { end().unwrap_or_default() } else { Position::default() };
            let mut cursor = Cursor::new(found, start);
            let _ = cursor.check_head(); // Its first read reports a failure.
            let serial = self.add(cursor, state);
            self.ready.insert(serial);
            self.note_open(serial);
        }
    }

    /// Whether a file is named for a tracked one, and starts as it does.
    fn may_be_a_copy(&self, found: &Found, state: State, first_new: Serial) -> bool {
        let live = live_name(&found.path);
        // A file that is being compressed has yet to be given its original's time.
        let is_fresh = found.modified.elapsed().is_ok_and(|age| age < COPY_WAIT);
        if !self.once
            && state == State::Rotated
            && is_fresh
            && found.path.extension() == Some("gz".as_ref())
        {
            return true;
        }
        let head = LazyCell::new(|| Content::open(found).and_then(|content| content.head()));
        self.files.range(..first_new).any(|(_, Tracked { cursor, state })| {
            let may_move = match state {
                State::Lost { .. } => true,
                State::Retired => false,
                _ => !self.once,
            };
            let starts_alike = |head: &Vec<u8>| match head.get(..cursor.head.end as usize) {
                Some(start) => {
                    cursor.head.end > 0 && Window::new(cursor.head.end, start) == cursor.head
                }
                // Copying or compressing has only just begun.
                None => head.is_empty(),
            };
            let original = cursor.live_name.as_os_str();
            let is_named_for_it = original != found.path.as_os_str()
                && (original == live.as_os_str() || extends(&found.path, &cursor.live_name));
            may_move && is_named_for_it && head.as_ref().is_ok_and(starts_alike)
        })
    }
}

/// Whether `path` is `other`, or `other` with a suffix.
fn extends(path: &Path, other: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(other.as_os_str().as_encoded_bytes())
}
