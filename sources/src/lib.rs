//! The sources of sealpipe.

pub mod decode;
pub mod file;
mod stdin;

use sealpipe_core::{Component, Source};

pub const SOURCES: &[Component<dyn Source>] = &[
    Component::source::<file::FileConfig>("file"),
    Component::source::<stdin::StdinConfig>("stdin"),
];
