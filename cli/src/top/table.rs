//! The words and figures of `top`, for the screen and for plain output alike. All are harmless to print.

use std::fmt;

use sealpipe_core::ByteSize;
use sealpipe_pipeline::control::{ComponentStatus, Status};

use crate::terminal::harmless;

pub const HEADINGS: [&str; 10] =
    ["COMPONENT", "TYPE", "IN/s", "OUT/s", "IN", "OUT", "REJECTED", "FINDINGS", "WAITING", "STATE"];
pub const REJECTED: usize = 6;
pub const FINDINGS: usize = 7;
pub const STATE: usize = 9;
/// A shorter wait for an acknowledgement is ordinary.
const NOTABLE_LAG_SECS: u64 = 5;

pub type Cells = [String; HEADINGS.len()];

/// A status, and the one before it of the same process.
pub struct Reading {
    pub status: Status,
    before: Option<Status>,
}

pub fn is_figure(column: usize) -> bool {
    (2..STATE).contains(&column)
}

impl Reading {
    pub fn first(status: Status) -> Self {
        Self { status, before: None }
    }

    pub fn then(self, status: Status) -> Self {
        let is_same_run =
            status.pid == self.status.pid && status.uptime_secs > self.status.uptime_secs;
        Self { status, before: is_same_run.then_some(self.status) }
    }

    pub fn title(&self) -> String {
        let Status { version, pid, uptime_secs, revision, .. } = &self.status;
        let uptime = duration(*uptime_secs as u64);
        harmless(&format!("sealpipe {version}  pid {pid}  up {uptime}  revision {revision}"))
    }

    pub fn warning(&self) -> Option<&'static str> {
        self.status
            .reload_refused
            .then_some("The last reload was refused, so the config before it runs.")
    }

    /// How much a count grew in a second. There is none in a first reading.
    pub fn rate(&self, now: &ComponentStatus, count: fn(&ComponentStatus) -> u64) -> Option<f64> {
        let before = self.before.as_ref()?;
        let was = before.components.iter().find(|was| was.name == now.name)?;
        let grown = count(now).saturating_sub(count(was));
        Some(grown as f64 / (self.status.uptime_secs - before.uptime_secs))
    }

    pub fn rows(&self) -> Vec<Cells> {
        self.status.components.iter().map(|component| self.row(component)).collect()
    }

    fn row(&self, component: &ComponentStatus) -> Cells {
        let rate = |count| self.rate(component, count).map_or("-".into(), short);
        let version = component.module_version.as_deref().unwrap_or_default();
        let waiting = match (component.waiting_bytes, component.buffer_max_bytes) {
            (0, 0) => "0".into(),
            (bytes, 0) => ByteSize(bytes).to_string(),
            (bytes, max) => {
                format!("{} {:.0}%", ByteSize(bytes), percent(component.buffer_bytes, max))
            }
        };
        let state = match component {
            ComponentStatus { suspended: true, .. } => "revoked".into(),
            ComponentStatus { blocked: true, .. } => "retrying".into(),
            ComponentStatus { lag_secs: lag @ NOTABLE_LAG_SECS.., .. } => {
                format!("lag {}", duration(*lag))
            }
            _ => "ok".into(),
        };
        [
            component.name.clone(),
            format!("{} {version}", component.r#type).trim_end().into(),
            rate(|component| component.received),
            rate(|component| component.sent),
            short(component.received as f64),
            short(component.sent as f64),
            short(component.rejected.values().sum::<u64>() as f64),
            short(component.findings as f64),
            waiting,
            state,
        ]
        .map(|cell| harmless(&cell))
    }
}

/// What its row has no room for, as names and values. Counts come last, with rejects first among them.
pub fn details(component: &ComponentStatus) -> Vec<(String, String)> {
    let ComponentStatus { buffer_bytes, buffer_max_bytes, state_bytes, filtered, .. } = *component;
    let buffer = || format!("{} of {}", ByteSize(buffer_bytes), ByteSize(buffer_max_bytes));
    let facts = [
        ("module", component.module_digest.clone()),
        ("disk buffer", (buffer_max_bytes > 0).then(buffer)),
        ("state", (state_bytes > 0).then(|| ByteSize(state_bytes).to_string())),
        ("filtered", (filtered > 0).then(|| filtered.to_string())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let rejected = component.rejected.iter().map(|(reason, n)| (format!("rejected: {reason}"), *n));
    let mut counts: Vec<_> = component.counts.clone().into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let counts = rejected.chain(counts).map(|(name, count)| (name, count.to_string()));
    facts.chain(counts).map(|(name, value)| (harmless(&name), harmless(&value))).collect()
}

pub fn widths(rows: &[Cells]) -> [usize; HEADINGS.len()] {
    std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).fold(HEADINGS[column].len(), usize::max)
    })
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title())?;
        self.warning().iter().try_for_each(|warning| writeln!(f, "{warning}"))?;
        let rows = self.rows();
        let widths = widths(&rows);
        for row in [HEADINGS.map(String::from)].iter().chain(&rows) {
            let cell = |(column, (text, width)): (usize, (&String, usize))| match is_figure(column)
            {
                true => format!("{text:>width$}"),
                false => format!("{text:width$}"),
            };
            let cells: Vec<_> = row.iter().zip(widths).enumerate().map(cell).collect();
            writeln!(f, "{}", cells.join("  ").trim_end())?;
        }
        for (component, row) in self.status.components.iter().zip(&rows) {
            let details = details(component);
            if !details.is_empty() {
                writeln!(f, "\n{}", row[0])?;
            }
            let width = details.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
            details.iter().try_for_each(|(name, value)| writeln!(f, "  {name:width$}  {value}"))?;
        }
        Ok(())
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

/// At most five characters.
pub fn short(number: f64) -> String {
    if number < 9999.5 {
        let decimals = usize::from(number < 9.95 && number.fract() != 0.0);
        return format!("{number:.decimals$}");
    }
    let units = [(1e3, 'k'), (1e6, 'M'), (1e9, 'G'), (1e12, 'T')];
    let (unit, letter) =
        units.into_iter().find(|(unit, _)| number < unit * 999.5).unwrap_or(units[3]);
    let decimals = usize::from(number < unit * 99.95);
    format!("{:.decimals$}{letter}", number / unit)
}

fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(pid: u32, uptime_secs: f64, received: u64) -> Status {
        let rejected = [("\x1b[2J\u{9b}\n".into(), 3)].into();
        let name = "a\x1b]0;x\x07".into();
        let component = ComponentStatus { name, received, rejected, ..ComponentStatus::default() };
        Status { pid, uptime_secs, components: vec![component], ..Status::default() }
    }

    #[test]
    fn a_rate_is_measured_only_within_one_run() {
        for (case, next, want) in [
            ("the same run", status(1, 12.0, 600), "250"),
            ("a restart", status(2, 12.0, 600), "-"),
            ("a restart in a container", status(1, 2.0, 600), "-"),
        ] {
            assert_eq!(
                Reading::first(status(1, 10.0, 100)).then(next).rows()[0][2],
                want,
                "{case}"
            );
        }
    }

    #[test]
    fn a_modules_words_cannot_drive_the_terminal() {
        let text = Reading::first(status(1, 1.0, 1)).to_string();
        assert!(text.contains(r"rejected: \u001b[2J\u009b"), "{text}");
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }

    #[test]
    fn figures_are_short() {
        let figures = [0.0, 0.5, 9.99, 9999.0, 12_345.0, 99_999.0, 999_999.0, 2.5e9].map(short);
        assert_eq!(figures, ["0", "0.5", "10", "9999", "12.3k", "100k", "1.0M", "2.5G"]);
    }
}
