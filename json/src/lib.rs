//! A validating index over JSON text.
