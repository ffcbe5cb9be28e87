//! Findings over time, as stacked bars in SVG.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::html::{Html, count};

const MAX_BARS: i64 = 60;
const STEPS: [(i64, &str); 8] = [
    (1, "second"),
    (60, "minute"),
    (600, "10 minutes"),
    (3600, "hour"),
    (6 * 3600, "6 hours"),
    (86_400, "day"),
    (7 * 86_400, "week"),
    (91 * 86_400, "13 weeks"),
];
const SERIES: [(&str, &str); 2] = [("finding", "findings"), ("undecided", "undecided")];
const LEFT: f64 = 56.0;
const WIDTH: f64 = 900.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 180.0;

pub fn draw(html: &mut Html, counts: &BTreeMap<Timestamp, [u64; 2]>, period: [Timestamp; 2]) {
    let [from, to] = period.map(Timestamp::as_second);
    let (step, unit) = STEPS
        .into_iter()
        .find(|(step, _)| (to - from) / step < MAX_BARS)
        .unwrap_or(STEPS[STEPS.len() - 1]);
    let first = from.div_euclid(step);
    let mut bars: BTreeMap<i64, [u64; 2]> = BTreeMap::new();
    for (time, counts) in counts {
        let bar = bars.entry(time.as_second().div_euclid(step) - first).or_default();
        *bar = [bar[0] + counts[0], bar[1] + counts[1]];
    }
    let slots = (to.div_euclid(step) - first + 1).max(12);
    let highest = bars.values().map(|bar| bar[0] + bar[1]).max().unwrap_or(1);
    let (slot_width, scale) = ((WIDTH - LEFT) / slots as f64, (BOTTOM - TOP) / highest as f64);
    let start_of = |slot: i64| {
        crate::page::time(Timestamp::from_second((first + slot) * step).unwrap_or(period[1]))
    };

    html.markup("<svg viewBox=\"0 0 900 204\" role=\"img\" aria-label=\"Findings over time\">");
    for (y, value) in [(BOTTOM, 0), (TOP, highest)] {
        html.markup("<path class=\"grid\" d=\"")
            .text(format_args!("M{LEFT} {y}H{WIDTH}"))
            .markup("\"/>");
        label(html, (LEFT - 8.0, y + 4.0), "end", count(value));
    }
    for (slot, bar) in bars {
        let (x, mut y) = (LEFT + slot as f64 * slot_width + 1.0, BOTTOM);
        for ((class, name), amount) in SERIES.into_iter().zip(bar).filter(|(_, amount)| *amount > 0)
        {
            let (width, height) = ((slot_width - 2.0).max(1.0), (amount as f64 * scale).max(1.5));
            y -= height;
            html.markup("<path class=\"")
                .markup(class)
                .markup("\" d=\"")
                .text(format_args!("M{x:.1} {y:.1}h{width:.1}v{height:.1}h-{width:.1}z"));
            html.markup("\"><title>")
                .text(format_args!("{}: {} {name}", start_of(slot), count(amount)))
                .markup("</title></path>");
        }
    }
    label(html, (LEFT, 200.0), "start", start_of(0));
    label(html, (WIDTH, 200.0), "end", start_of(slots));
    html.markup("</svg><p class=\"note\"><span class=\"key finding\"></span>Findings <span class=\"key undecided\"></span>Undecided. ");
    html.text(format_args!("One bar for each {unit}, by when a result's segment was begun."))
        .markup("</p>\n");
}

fn label(html: &mut Html, (x, y): (f64, f64), anchor: &'static str, text: String) {
    html.markup("<text text-anchor=\"")
        .markup(anchor)
        .markup("\" x=\"")
        .text(x)
        .markup("\" y=\"")
        .text(y)
        .markup("\">");
    html.text(text).markup("</text>");
}
