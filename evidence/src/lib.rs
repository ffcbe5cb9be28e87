//! Canonical JSON and the record formats of the controls.
