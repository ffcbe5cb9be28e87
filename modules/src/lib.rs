//! The built-in modules, as checked-in WebAssembly.
