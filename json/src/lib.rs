//! A validating index over JSON text.
//!
//! No tree is built. [`Indexer`] checks a document once and notes where each key and value stands;
//! [`Value`] reads through that index, and [`Editor`] describes changes as splices, so bytes that
//! nobody edits stay as they were.

mod documents;
mod editor;
mod error;
mod escape;
mod indexer;
mod node;
mod scanner;
mod splice;
mod text;
mod value;

pub use documents::{DocumentBuf, Documents};
pub use editor::Editor;
pub use error::{Error, Problem};
pub use escape::{write_escaped, write_string};
pub use indexer::{Document, Facts, Indexer, MAX_DOCUMENT_BYTES};
pub use node::{Kind, Node, key_hash};
pub use splice::Splice;
pub use text::RawOffsets;
pub use value::Value;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;
