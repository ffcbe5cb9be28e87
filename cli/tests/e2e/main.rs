//! Tests of the real binary. They share one test binary, since linking is slow.

mod authoring;
mod buffer;
mod commands;
mod config;
mod crash;
mod detectors;
mod files;
mod firehose;
mod flow;
mod http_server;
mod http_sink;
mod interleaving;
mod lifecycle;
mod mock;
mod network;
mod producer;
mod project;
mod redactor;
mod reload;
mod replay;
mod sandbox;
mod signed;
mod swaps;
mod telemetry;
mod unit_tests;
mod validator;
