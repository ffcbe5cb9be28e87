//! Tests of the real binary. They share one test binary, since linking is slow.

mod buffer;
mod commands;
mod config;
mod crash;
mod detectors;
mod files;
mod flow;
mod interleaving;
mod project;
mod redactor;
mod sandbox;
mod unit_tests;
mod validator;
