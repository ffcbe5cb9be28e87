//! The HTTP client, its TLS options, and AWS credentials and signing.

pub mod aws;
mod client;
mod failure;
mod options;
mod tls;

pub use client::{Endpoint, Response, is_loopback, is_loopback_host};
pub use failure::{Failure, FailureKind};
pub use options::refuse_template;
pub use reqwest::Url;
pub use tls::{TlsOptions, read_pem, read_pem_items};
