//! Tests of the real binary. They share one test binary, since linking is slow.

mod commands;
mod config;
mod flow;
mod project;
mod sandbox;
mod unit_tests;
mod validator;
