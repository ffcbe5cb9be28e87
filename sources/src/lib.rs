//! The sources of sealpipe.

pub mod decode;
pub mod file;
mod fluent;
mod http_server;
mod intake;
mod kafka;
mod listener;
mod one_or_more;
mod opentelemetry;
mod stdin;

use sealpipe_core::{Component, Source};

use crate::one_or_more::OneOrMore;

pub const SOURCES: &[Component<dyn Source>] = &[
    Component::source::<file::FileConfig>("file"),
    Component::source::<fluent::FluentConfig>("fluent"),
    Component::source::<http_server::HttpServerConfig>("http_server"),
    Component::source::<kafka::KafkaConfig>("kafka"),
    Component::source::<opentelemetry::OpenTelemetryConfig>("opentelemetry"),
    Component::source::<stdin::StdinConfig>("stdin"),
];
