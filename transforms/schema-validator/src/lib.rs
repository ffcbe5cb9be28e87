//! Rejects events that break a schema or hold raw reasoning.
