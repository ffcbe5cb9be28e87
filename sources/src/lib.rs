//! The sources of sealpipe.
