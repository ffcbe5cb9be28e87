//! Config, topology and the running pipeline.
