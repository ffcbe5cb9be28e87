//! The files, network, processes and hashes that the signing library leaves to its user.

use std::process::Stdio;
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, Result, Sleep,
};

use crate::Response;
use crate::client::{client, describe, plain_client};

/// A metadata service is next door, if it is there at all.
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct Platform;

pub fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(Platform)
        .with_http_send(Platform)
        .with_command_execute(Platform)
        .with_sleep(Platform)
        .with_crypto(Platform)
}

impl FileRead for Platform {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(tokio::fs::read(path).await?)
    }
}

impl HttpSend for Platform {
    /// Credentials last for hours, so no connection is kept.
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let client = match request.uri().scheme_str() {
            Some("https") => client(),
            // A proxy would read the credentials, or answer with its own machine's.
            _ => plain_client().no_proxy().connect_timeout(METADATA_TIMEOUT),
        };
        let exchange =
            async { Response::read(client.build()?.execute(request.try_into()?).await?).await };
        let Response { status, headers, body } =
            exchange.await.map_err(|error| Error::unexpected(describe(error)))?;
        let mut response = http::Response::new(body.into());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

impl CommandExecute for Platform {
    /// Runs a profile's `credential_process`.
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let output =
            command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

impl Sleep for Platform {
    async fn sleep(&self, duration: Duration) -> Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

/// SHA-1 only names the files of the SSO cache.
impl CryptoProvider for Platform {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn array<const N: usize>(digest: impl AsRef<[u8]>) -> Result<[u8; N]> {
    Ok(digest.as_ref().try_into().expect("a digest has its algorithm's length"))
}
