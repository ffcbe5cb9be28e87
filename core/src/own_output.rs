//! The places that a pipeline writes to. A source that read one would deliver its own output again.
//!
//! - They come from the config, so they are known before anything is written.
//! - They are compared with links and `..` resolved, whether or not they exist yet.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use jiff::Timestamp;
use jiff::fmt::strtime;

use crate::disk::parent;

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    File(PathBuf),
    /// The files below a folder that a name with time fields stands for, at any time.
    Timed(PathBuf, Vec<Run>),
    Folder(PathBuf),
    /// What is in it and in no other place is not the pipeline's, and has no business there.
    DataDir(PathBuf),
    Topic(Topic),
    /// A server on this machine.
    Socket(SocketAddr),
}

/// A Kafka topic.
#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub name: String,
    pub servers: Vec<String>,
    /// The sink sets it before it first writes.
    pub cluster_id: Arc<OnceLock<String>>,
}

/// What one time field or one byte of a name can turn into. `0` stands for any digit in a field.
#[derive(Clone, Debug, PartialEq)]
pub enum Run {
    Byte(u8),
    Field(BTreeSet<u8>, RangeInclusive<usize>),
}

impl Place {
    /// `template` may hold `strftime` fields.
    pub fn of_template(base_dir: &Path, template: &str) -> Self {
        let Some(first_field) = template.find('%') else {
            return Self::File(base_dir.join(template));
        };
        let (dir, name) =
            template.split_at(template[..first_field].rfind('/').map_or(0, |at| at + 1));
        let name: PathBuf = Path::new(name).components().collect();
        let (mut rest, mut runs) = (name.as_os_str().as_encoded_bytes(), Vec::new());
        while let [first, after @ ..] = rest {
            let ends_field = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'%';
            let end = after.iter().position(ends_field).filter(|_| *first == b'%');
            let (token, after) = rest.split_at(end.map_or(1, |end| end + 2));
            runs.push(if end.is_some() { Run::field(token) } else { Run::Byte(*first) });
            rest = after;
        }
        Self::Timed(base_dir.join(dir), runs)
    }

    /// As the file system has it now.
    pub fn resolved(&self) -> Self {
        let mut place = self.clone();
        if let Self::File(path) | Self::Timed(path, _) | Self::Folder(path) | Self::DataDir(path) =
            &mut place
        {
            *path = resolve(path);
        }
        place
    }

    /// Both it and `path` must be resolved.
    pub fn holds(&self, path: &Path) -> bool {
        match self {
            Self::Topic(_) | Self::Socket(_) => false,
            Self::File(file) => path == file,
            Self::Folder(dir) | Self::DataDir(dir) => path.starts_with(dir),
            Self::Timed(dir, runs) => path
                .strip_prefix(dir)
                .is_ok_and(|name| fits(runs, name.as_os_str().as_encoded_bytes())),
        }
    }
}

impl Run {
    /// Learns a field's bytes and lengths from a year of samples, which has every hour and name.
    fn field(field: &[u8]) -> Self {
        const START: i64 = 1_767_225_600;
        const STEP: i64 = 25 * 3600 + 61;
        let times = (0..366).flat_map(|n| Timestamp::new(START + n * STEP, n as i32 * 1_234_567));
        let samples: Vec<_> = times.flat_map(|time| strtime::format(field, time)).collect();
        let lengths = samples.iter().map(String::len);
        Self::Field(
            samples.iter().flat_map(|sample| sample.bytes().map(class)).collect(),
            lengths.clone().min().unwrap_or(0)..=lengths.max().unwrap_or(0),
        )
    }
}

fn class(byte: u8) -> u8 {
    if byte.is_ascii_digit() { b'0' } else { byte }
}

fn fits(runs: &[Run], name: &[u8]) -> bool {
    match runs {
        [] => name.is_empty(),
        [Run::Byte(byte), runs @ ..] => name.first() == Some(byte) && fits(runs, &name[1..]),
        [Run::Field(bytes, lengths), runs @ ..] => {
            let longest = name.iter().take_while(|byte| bytes.contains(&class(**byte))).count();
            lengths.clone().any(|length| length <= longest && fits(runs, &name[length..]))
        }
    }
}

/// The absolute path with no link or `..`, as far as it exists, and then as it is written.
pub fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    path.canonicalize().unwrap_or_else(|error| {
        // Writing through a link creates its target. A loop of links gives another error.
        if let (ErrorKind::NotFound, Ok(target)) = (error.kind(), path.read_link()) {
            return resolve(&parent(&path).join(target));
        }
        let mut resolved = path.parent().map(resolve).unwrap_or_default();
        match path.components().next_back() {
            Some(Component::ParentDir) => drop(resolved.pop()),
            last => resolved.extend(last),
        }
        resolved
    })
}

/// The places of every config that this process has run. A replaced sink's stay, since it may
/// still be writing, and what it wrote has been delivered.
#[derive(Clone, Default)]
pub struct OwnOutput(Arc<Mutex<Vec<Place>>>);

impl OwnOutput {
    /// Call it before anything writes there.
    pub fn add(&self, places: impl IntoIterator<Item = Place>) {
        let mut known = self.places();
        for place in places {
            if !known.contains(&place) {
                known.push(place);
            }
        }
    }

    /// It only grows, so it tells whether anything is new.
    pub fn count(&self) -> usize {
        self.places().len()
    }

    pub fn all(&self) -> Vec<Place> {
        self.places().clone()
    }

    pub fn resolved(&self) -> Vec<Place> {
        self.all().iter().map(Place::resolved).collect()
    }

    fn places(&self) -> MutexGuard<'_, Vec<Place>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_holds_the_names_of_any_time_and_no_others() {
        for (template, name, want) in [
            ("out.log", "out.log", true),
            ("new/../out.log", "out.log", true),
            ("out.log", "sub/out.log", false),
            ("e-%Y-%m-%d.log", "e-1999-12-31.log", true),
            ("e-%Y-%m-%d.log", "e-raw-in-put.log", false),
            ("e-%F.log", "e-2031-01-02.log", true),
            ("%H.log", "1.log", false),
            ("%-H.log", "1.log", true),
            ("./out/%Y//%B/%a.log", "out/2030/September/Wed.log", true),
            ("100%%-1.log", "100%-1.log", true),
            ("100%%-1.log", "100%-2.log", false),
        ] {
            let base = tempfile::tempdir().unwrap();
            let place = Place::of_template(base.path(), template).resolved();
            assert_eq!(place.holds(&resolve(&base.path().join(name))), want, "{template} {name}");
        }
    }
}
