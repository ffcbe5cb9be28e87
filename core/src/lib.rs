//! Batches, acknowledgements and the component traits.
