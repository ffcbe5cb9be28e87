//! Removes secrets, reasoning and content from events.
