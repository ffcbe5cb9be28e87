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
    Component::source::<file::FileConfig>("file").described_by::<file::FileConfig>(),
    Component::source::<fluent::FluentConfig>("fluent").described_by::<fluent::FluentConfig>(),
    Component::source::<http_server::HttpServerConfig>("http_server")
        .described_by::<http_server::HttpServerConfig>(),
    Component::source::<kafka::KafkaConfig>("kafka").described_by::<kafka::KafkaConfig>(),
    Component::source::<opentelemetry::OpenTelemetryConfig>("opentelemetry")
        .described_by::<opentelemetry::OpenTelemetryConfig>(),
    Component::source::<stdin::StdinConfig>("stdin").described_by::<stdin::StdinConfig>(),
];
