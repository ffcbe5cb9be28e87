//! Write sealpipe modules in Rust.
