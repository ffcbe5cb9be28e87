//! Canonical JSON and the record formats of the controls, shared by modules, the CLI and producers.

pub mod canonical;
