//! Runs sealpipe modules in wasmtime.
