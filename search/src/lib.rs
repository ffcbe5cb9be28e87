//! Multi-pattern search over JSON strings.
