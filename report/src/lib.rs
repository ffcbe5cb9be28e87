//! One self-contained HTML page about an archive: integrity, coverage, findings and modules.
//!
//! The page has no script and loads nothing, and all that comes from an archive is written as text.

mod chart;
mod html;
mod page;
mod tally;

pub use page::Page;
pub use tally::Tally;
