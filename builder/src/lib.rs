//! Builds sealpipe modules reproducibly.
