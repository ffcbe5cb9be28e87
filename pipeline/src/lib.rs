//! From a config file to a running pipeline.
//!
//! [`Config`] reads the file, [`Plan`] builds and checks every component with no side effect on
//! the data, and [`Pipeline`] runs a plan, and lets a later one take its place.

mod audit;
mod config;
pub mod control;
mod diagram;
mod modules;
mod plan;
mod probe;
mod reload;
pub mod replay;
mod run;
mod single_module;
mod span_check;
mod summary;
mod telemetry;
mod topology;
mod trial;
mod unit_tests;

pub use audit::{Stretch, trace};
pub use config::{Config, ConfigError, Document, config_schema, options_by_section};
pub use plan::{Keys, Plan, Services};
pub use reload::{ConfigFile, Reloads};
pub use run::{DataDirInUse, Pipeline, RELOAD_LOG};
pub use single_module::SingleModule;
pub use span_check::{SpanCheck, SpanReport};
pub use summary::Summary;
pub use trial::{Differences, Rerun, Speed, Trials};
pub use unit_tests::{TestResult, TestRun, run_tests, validate_security_events};
