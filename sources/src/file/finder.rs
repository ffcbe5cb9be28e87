//! Lists the files that a source's patterns name, and the files that those were rotated to.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use glob::{MatchOptions, Pattern};
use sealpipe_core::disk::{FileId, Stat, parent};
use sealpipe_core::own_output::{OwnOutput, resolve};
use sealpipe_core::{OptionError, refuse_tilde};

use super::own::Own;

/// As in a shell: `*` matches neither a `/` nor a leading dot.
const LIKE_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// A regular file, as it was when it was listed.
#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    pub id: FileId,
    pub size: u64,
    pub modified: SystemTime,
}

impl Found {
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self::new(path, &fs::metadata(path).ok().filter(Metadata::is_file)?))
    }

    pub fn new(path: &Path, metadata: &Metadata) -> Self {
        let (Stat { id, size, .. }, modified) = (metadata.into(), metadata.modified());
        Self { path: path.to_owned(), id, size, modified: modified.unwrap_or(UNIX_EPOCH) }
    }
}

#[derive(Default)]
pub struct Listing {
    pub included: Vec<Found>,
    /// Not included, but named as an included file is after rotation.
    pub rotated: Vec<Found>,
    /// Would be one of the above, but the pipeline itself writes it.
    pub own: Vec<Found>,
    /// Whatever else is in the same folders.
    pub others: Vec<PathBuf>,
    pub dirs: BTreeSet<PathBuf>,
    pub unreadable: Vec<(PathBuf, io::Error)>,
}

pub struct Finder {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    pub own_output: OwnOutput,
}

impl Finder {
    pub fn new(base: &Path, include: &[String], exclude: &[String]) -> Result<Self, OptionError> {
        if include.is_empty() {
            let fix = "list a path or pattern, such as [\"/var/log/app/*.log\"]";
            return Err(OptionError::new("include", "no file is named", fix));
        }
        let base = std::path::absolute(base.join(".")).unwrap_or_else(|_| base.to_owned());
        let base = PathBuf::from(Pattern::escape(&base.to_string_lossy()));
        let compile = |key: &str, index: usize, text: &String| {
            let key = format!("{key}[{index}]");
            refuse_tilde(&key, text)?;
            // Collecting the components drops each `.` and doubled `/`, as listed paths do.
            let mut path: PathBuf = base.join(text).components().collect();
            if key.starts_with("exclude") && !text.contains('/') {
                path = text.into();
            } else if path.ends_with("**") {
                path.push("*");
            } else if key.starts_with("include") && path.is_dir() {
                return Err(OptionError::new(
                    key,
                    "this names a folder",
                    "end it with /* or /*.log",
                ));
            }
            Pattern::new(&path.to_string_lossy()).map_err(|error| {
                OptionError::new(key, error.msg, "write a literal *, ? or [ in brackets, as in [*]")
            })
        };
        let compile_all = |key, texts: &[String]| {
            let patterns = texts.iter().enumerate().map(|(index, text)| compile(key, index, text));
            patterns.collect::<Result<_, _>>()
        };
        Ok(Self {
            include: compile_all("include", include)?,
            exclude: compile_all("exclude", exclude)?,
            own_output: OwnOutput::default(),
        })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.include.iter().map(Pattern::as_str)
    }

    /// The patterns, for messages.
    pub fn describe(&self) -> String {
        self.patterns().collect::<Vec<_>>().join(", ")
    }

    pub fn includes(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        self.include.iter().any(|pattern| pattern.matches_with(&text, LIKE_A_SHELL))
            && !self.excludes(path)
    }

    fn excludes(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        let options = MatchOptions { require_literal_leading_dot: false, ..LIKE_A_SHELL };
        self.exclude.iter().any(|pattern| {
            [path.as_os_str(), name]
                .iter()
                .any(|text| pattern.matches_with(&text.to_string_lossy(), options))
        })
    }

    pub fn list(&self) -> Listing {
        let own = Own::new(self.own_output.resolved());
        let mut listing = Listing::default();
        // A link's target is rotated in the target's own folder.
        let (mut targets, mut rest) = (HashSet::new(), Vec::new());
        for dir in self.dirs() {
            let real_dir = resolve(&dir);
            if own.holds_folder(&real_dir) {
                continue;
            }
            for entry in entries(&dir, &mut listing.unreadable) {
                let (path, mut real) = (entry.path(), real_dir.join(entry.file_name()));
                if !self.includes(&path) {
                    rest.push((path, real));
                    continue;
                }
                let Some(found) = Found::at(&path) else { continue };
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                if is_link {
                    real = resolve(&real);
                }
                if own.holds(&real) || own.has_id(found.id) {
                    listing.own.push(found);
                } else if let Some(error) = own.misplaced(&real) {
                    listing.unreadable.push((path, error));
                } else {
                    targets.extend(is_link.then_some(real));
                    listing.included.push(found);
                }
            }
            listing.dirs.insert(dir);
        }
        for target in &targets {
            if listing.dirs.insert(parent(target).to_owned()) {
                let beside = entries(parent(target), &mut Vec::new());
                rest.extend(beside.map(|entry| (entry.path(), entry.path())));
            }
        }
        for (path, real) in rest {
            let live = live_name(&path);
            let is_rotated = live != path
                && (self.includes(&live) || targets.contains(&live))
                && !self.excludes(&path);
            match (is_rotated, own.holds(&real)) {
                (true, false) if !own.holds(&live_name(&real)) => {
                    listing.rotated.extend(Found::at(&path));
                }
                (true, _) => listing.own.extend(Found::at(&path)),
                (false, false) => listing.others.push(path),
                (false, true) => {}
            }
        }
        listing
    }

    fn dirs(&self) -> BTreeSet<PathBuf> {
        let mut dirs = BTreeSet::new();
        for pattern in &self.include {
            let mut dir = parent(Path::new(pattern.as_str()));
            loop {
                let matches = glob::glob(&dir.to_string_lossy());
                dirs.extend(matches.into_iter().flatten().flatten().filter(|path| path.is_dir()));
                // `a/**` also stands for `a` itself.
                if !dir.ends_with("**") {
                    break;
                }
                dir = parent(dir);
            }
        }
        dirs
    }
}

fn entries(
    dir: &Path,
    unreadable: &mut Vec<(PathBuf, io::Error)>,
) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(dir).map_err(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            unreadable.push((dir.to_owned(), error));
        }
    });
    entries.into_iter().flatten().flatten()
}

/// The name that a rotated file had while it was written to: `app.log` for `app.log.1`,
/// `app.log-20260131.gz`, `app.1.log` and `app-2026-01-31.log`. Any other name is its own.
pub fn live_name(path: &Path) -> PathBuf {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return path.into() };
    let name = name.strip_suffix(".gz").unwrap_or(name);
    if let Some((live, _)) = split_serial(name) {
        return path.with_file_name(live);
    }
    if let Some((stem, extension)) = name.rsplit_once('.')
        && let Some((live, serial)) = split_serial(stem)
        // `worker-2.log` is another worker's log, and no rotation of `worker.log`.
        && (serial.starts_with('.') || serial.bytes().filter(u8::is_ascii_digit).count() >= 8)
    {
        return path.with_file_name(format!("{live}.{extension}"));
    }
    path.with_file_name(name)
}

/// Splits off a final number or time, with the separator before it.
fn split_serial(name: &str) -> Option<(&str, &str)> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || "._-:TZ".contains(c));
    let is_start = |pair: &[u8]| b"._-".contains(&pair[0]) && pair[1].is_ascii_digit();
    let start = stem.len() + name.as_bytes()[stem.len()..].windows(2).position(is_start)?;
    (start > 0).then(|| name.split_at(start))
}
