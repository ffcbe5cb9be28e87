//! The sinks of sealpipe.
