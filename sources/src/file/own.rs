//! Tells the pipeline's own files from its input.

use std::io;
use std::path::Path;

use sealpipe_core::OptionError;
use sealpipe_core::disk::FileId;
use sealpipe_core::own_output::{Place, resolve};

use super::finder::{Found, live_name};

/// Refuses a pattern that could match nothing but what the pipeline writes.
pub fn check(pattern: &str, places: &[Place]) -> Result<(), OptionError> {
    let start = resolve(Path::new(&literal_start(pattern)));
    let refuse = |problem, fix| Err(OptionError::new("", problem, fix));
    match places.iter().map(Place::resolved).find(|place| place.holds(&start)) {
        None => Ok(()),
        Some(Place::DataDir(_)) => refuse(
            "this is inside `data_dir`, where no input is read",
            "move the input, or set `data_dir` to a folder of its own",
        ),
        Some(_) => refuse(
            "this pipeline writes there, so it would read its own output",
            "give the input and the output different paths",
        ),
    }
}

/// The whole path if it has no wildcard, or else the folder above the first one.
fn literal_start(mut pattern: &str) -> String {
    let mut start = String::new();
    loop {
        let mut rest = pattern.chars();
        match (rest.next(), pattern.as_bytes()) {
            (None, _) => return start,
            (_, [b'[', escaped, b']', ..]) => {
                start.push(char::from(*escaped));
                rest.nth(1);
            }
            (Some('*' | '?' | '['), _) => return start[..=start.rfind('/').unwrap_or(0)].into(),
            (Some(literal), _) => start.push(literal),
        }
        pattern = rest.as_str();
    }
}

/// The places as they are during one listing. Every path that it is asked about must be resolved.
pub struct Own {
    places: Vec<Place>,
    data_dirs: Vec<Place>,
    /// These find an output under any other name too, such as a hard link's.
    ids: Vec<FileId>,
}

impl Own {
    pub fn new(places: Vec<Place>) -> Self {
        let (data_dirs, places): (Vec<_>, Vec<_>) =
            places.into_iter().partition(|place| matches!(place, Place::DataDir(_)));
        let id = |place: &Place| match place {
            Place::File(path) => Some(Found::at(path)?.id),
            _ => None,
        };
        Self { ids: places.iter().filter_map(id).collect(), places, data_dirs }
    }

    /// Also true of `out.log.1`, but not of `out-20260131.log`, which may well be the input.
    pub fn holds(&self, path: &Path) -> bool {
        let live = live_name(path);
        let has_suffix =
            path.as_os_str().as_encoded_bytes().starts_with(live.as_os_str().as_encoded_bytes());
        self.places.iter().any(|place| place.holds(path) || has_suffix && place.holds(&live))
    }

    pub fn holds_folder(&self, dir: &Path) -> bool {
        self.places.iter().any(|place| matches!(place, Place::Folder(_)) && place.holds(dir))
    }

    pub fn has_id(&self, id: FileId) -> bool {
        self.ids.contains(&id)
    }

    /// The error for someone else's file in `data_dir`.
    pub fn misplaced(&self, path: &Path) -> Option<io::Error> {
        self.data_dirs.iter().any(|dir| dir.holds(path)).then(|| {
            io::Error::other(
                "it is inside `data_dir`, where no input is read; \
                 move it, add it to `exclude`, or set `data_dir` to a folder of its own",
            )
        })
    }
}
