//! The page's sections.

use jiff::Timestamp;
use sealpipe_archive::{Head, Report};
use sealpipe_completeness::{Fate, Reconciliation, Status};

use crate::html::{Html, count};
use crate::tally::Class;
use crate::{Tally, chart};

const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<title>sealpipe evidence report</title>\n<style>\n",
    include_str!("page.css"),
    "</style>\n<h1>Evidence report</h1>\n",
);
const NAMED_IDS: usize = 20;

pub struct Page<'a> {
    pub location: &'a str,
    /// Nothing up to this head was read.
    pub since: Option<&'a Head>,
    pub verification: &'a Report,
    pub tally: &'a Tally,
    pub coverage: &'a [Reconciliation],
    pub made_at: Timestamp,
}

pub(crate) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

impl Page<'_> {
    pub fn to_html(&self) -> String {
        let mut html = Html::default();
        let period = self.tally.period.map_or("empty".into(), |[from, to]| {
            format!("written from {} to {}", time(from), time(to))
        });
        let subtitle = format!(
            "{}, {period}. Checked at {}. Times are UTC.",
            self.location,
            time(self.made_at)
        );
        html.markup(HEAD).element("p", "note", subtitle);
        for section in
            [Self::summary, Self::integrity, Self::coverage, Self::findings, Self::modules]
        {
            section(self, &mut html);
        }
        html.markup("</html>\n");
        html.0
    }

    fn summary(&self, html: &mut Html) {
        let has =
            |status| self.coverage.iter().any(|population| population.control_status == status);
        let integrity = match self.verification {
            report if !report.is_intact() => ("bad", "Damaged"),
            report if report.segments == 0 => ("open", "Empty"),
            _ if self.since.is_some() => ("good", "Newest part intact"),
            _ => ("good", "Intact"),
        };
        let coverage = match self.coverage {
            [] => ("open", "Not checked"),
            _ if has(Status::Fail) => ("bad", "Incomplete"),
            _ if has(Status::InsufficientData) => ("open", "Undecided"),
            _ => ("good", "Complete"),
        };
        let [findings, undecided] =
            [Class::Finding, Class::Undecided].map(|class| self.tally.total(class));
        html.markup("<div class=\"cards\">");
        for (name, class, value) in [
            ("Integrity", integrity.0, integrity.1.into()),
            ("Coverage", coverage.0, coverage.1.into()),
            ("Verified events", "", count(self.verification.events)),
            ("Findings", if findings > 0 { "bad" } else { "" }, count(findings)),
            ("Undecided results", if undecided > 0 { "open" } else { "" }, count(undecided)),
        ] {
            html.markup("<div>")
                .element("p", "note", name)
                .element("strong", class, value)
                .markup("</div>");
        }
        html.markup("</div>\n");
    }

    fn integrity(&self, html: &mut Html) {
        let report = self.verification;
        html.markup("<h2>Integrity</h2>");
        let (segments, locked) = (count(report.segments), count(report.locked_segments));
        html.element("p", "", format_args!("Segments that match their signed manifests: {segments}. Under Object Lock: {locked}."));
        if report.locked_segments < report.segments {
            html.element("p", "note", "A segment with no lock is tamper-evident, not immutable. A cut tail shows only against a head noted earlier.");
        }
        let unread = [
            self.since
                .map(|since| format!("Segments up to number {} were not read.", since.sequence)),
            (report.expired_segments > 0).then(|| {
                format!(
                    "Segments that expired and were deleted: {}.",
                    count(report.expired_segments)
                )
            }),
            report.unfinished_segment.map(|number| {
                format!("Segment {number} has no manifest yet, so its events are not counted.")
            }),
        ];
        for sentence in unread.into_iter().flatten() {
            html.element("p", "open", sentence);
        }
        if let Some(head) = &report.head {
            html.markup("<p>Head: ").element("code", "", head).markup("</p>");
        }
        if !report.is_intact() {
            html.element(
                "p",
                "bad",
                format_args!(
                    "Faults: {}. The rest of this page counts only what verified.",
                    count(report.fault_count)
                ),
            );
        }
        let faults = report
            .faults
            .iter()
            .map(|fault| [fault.kind.code().into(), fault.subject.clone(), fault.problem.clone()]);
        html.table(
            [("Fault", "short"), ("Object", "id"), ("Problem", "")],
            faults,
            "No fault was found.",
        );
    }

    fn coverage(&self, html: &mut Html) {
        html.markup("<h2>Coverage</h2>");
        let row = |found: &Reconciliation| {
            let status = match found.control_status {
                Status::Pass => "Complete",
                Status::Fail => "Incomplete",
                Status::InsufficientData => "Undecided",
            };
            let others = found
                .counts
                .iter()
                .filter(|(_, amount)| **amount > 0)
                .map(|(fate, amount)| format!("{} {}", count(*amount), fate.name()));
            [
                found.population.clone(),
                status.into(),
                count(found.expected),
                count(found.delivered),
                others.collect::<Vec<_>>().join(", "),
            ]
        };
        let columns = [
            ("Population", "id"),
            ("Result", ""),
            ("Expected", "number"),
            ("Delivered", "number"),
            ("Other", ""),
        ];
        html.table(
            columns,
            self.coverage.iter().map(row),
            "No signed population was given, so nothing shows that every event is here.",
        );
        for (found, fate) in self.coverage.iter().flat_map(|found| {
            [Fate::Missing, Fate::Incomplete, Fate::Altered, Fate::Late].map(|fate| (found, fate))
        }) {
            let Some(ids) = found.ids.get(&fate) else { continue };
            html.element(
                "h3",
                "",
                format_args!("First {} ids of {}", fate.name(), found.population),
            );
            html.table([("Id", "id")], ids.iter().take(NAMED_IDS).map(|id| [id.clone()]), "");
        }
        html.markup("<h3>Rejected input</h3>");
        let rejects = self.tally.rejects.iter().map(|([component, reason], amount)| {
            [component.clone(), reason.clone(), count(*amount)]
        });
        html.table(
            [("Component", ""), ("Reason", ""), ("Records", "number")],
            rejects,
            "The archive holds no reject record.",
        );
    }

    fn findings(&self, html: &mut Html) {
        let tally = self.tally;
        html.markup("<h2>Findings</h2>");
        if let Some(period) = tally.period.filter(|_| !tally.over_time.is_empty()) {
            chart::draw(html, &tally.over_time, period);
        }
        let mut reasons: Vec<_> = tally.by_reason.iter().collect();
        reasons.sort_by_key(|(outcome, amount)| (outcome.class, u64::MAX - **amount));
        let rows = reasons.into_iter().map(|(outcome, amount)| {
            [
                outcome.control.clone(),
                outcome.status.clone(),
                outcome.reason.clone(),
                count(*amount),
            ]
        });
        html.table(
            [("Control", "short"), ("Status", ""), ("Reason", ""), ("Results", "number")],
            rows,
            "The archive holds no detector's result.",
        );
        if !tally.latest.is_empty() {
            html.markup("<h3>Latest</h3>");
            let rows = tally.latest.iter().map(|latest| {
                [
                    time(latest.at),
                    latest.outcome.status.clone(),
                    latest.outcome.reason.clone(),
                    latest.subject.clone(),
                ]
            });
            html.table(
                [("Archived", "short"), ("Status", ""), ("Reason", ""), ("Subject", "id")],
                rows,
                "",
            );
        }
    }

    fn modules(&self, html: &mut Html) {
        html.markup("<h2>Modules that ran</h2>");
        let rows = self.tally.modules.iter().map(|([transform, name, version, digest], used)| {
            [
                transform.clone(),
                format!("{name} {version}"),
                digest.clone(),
                time(used.period[0]),
                time(used.period[1]),
                count(used.events),
            ]
        });
        let columns = [
            ("Transform", ""),
            ("Module", "short"),
            ("Digest", "id"),
            ("From", "short"),
            ("To", "short"),
            ("Events", "number"),
        ];
        html.table(columns, rows, "No archived event passed through a module.");
    }
}
