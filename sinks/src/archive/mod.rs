//! The sinks that keep evidence: `archive`, which seals events in segments, and `evidence`, which
//! stores each record as an object of its own.

mod config;
mod evidence;
mod journal;
mod key;
mod sealer;
mod spool;

use schemars::SchemaGenerator;
use std::io;
use std::time::Duration;

use sealpipe_archive::RetentionPolicy;
use sealpipe_core::own_output::Place;
use sealpipe_core::{
    BuildContext, Component, Context, KeyStore, OptionError, Outage, Sink, parse_options,
};
use sealpipe_objects::{Location, Store};
use sealpipe_policy::{PublicKey, VerifiedDocument};

use self::config::{ArchiveConfig, EvidenceConfig};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// With `--once`, nobody is there to mend a store that keeps failing.
const TRIES_IF_ONCE: u32 = 8;

pub use self::key::SigningKey;
pub use self::spool::has_unsealed;

pub const TRUSTING_SINKS: &[Component<dyn TrustingSink>] = &[
    Component {
        name: "archive",
        build: |options, _| Ok(Box::new(ArchiveConfig(parse_options(options)?))),
        schema: SchemaGenerator::subschema_for::<ArchiveConfig>,
    },
    Component {
        name: "evidence",
        build: |options, _| Ok(Box::new(EvidenceConfig(parse_options(options)?))),
        schema: SchemaGenerator::subschema_for::<EvidenceConfig>,
    },
];

/// The options of a sink that cannot be built without the trust policy.
pub trait TrustingSink {
    fn build(
        self: Box<Self>,
        context: &BuildContext<'_>,
        authority: &dyn Authority,
    ) -> Result<Box<dyn Sink>, OptionError>;
}

/// What such a sink asks of the config as a whole. `path` is as the config writes it.
pub trait Authority {
    /// A document that a signer under `[trust.policies]` has signed.
    fn signed_policy(&self, option: &str, path: &str) -> Result<VerifiedDocument, OptionError>;
    /// Refuses a key that is revoked, or has another purpose. `path` is its private half, if that is named.
    fn check_signing_key(
        &self,
        option: &str,
        path: Option<&str>,
        key: &PublicKey,
    ) -> Result<(), OptionError>;
    fn key_store(&self) -> &KeyStore;
}

/// Where evidence goes, and on what terms.
struct Destination {
    store: Store,
    policy: Option<RetentionPolicy>,
    kms_key_id: Option<String>,
}

impl Destination {
    fn place(&self) -> Option<Place> {
        match self.store.location() {
            Location::Folder(root) => Some(Place::Folder(root.clone())),
            Location::S3 { .. } => None,
        }
    }
}

/// Tries again while the store or the disk fails. A stop ends it, and so does any other error.
async fn persist<T>(
    context: &Context,
    mut attempt: impl FnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (mut outage, mut tries) = (Outage::new(&context.metrics, LONGEST_PAUSE), 0);
    loop {
        let error = match attempt() {
            Ok(done) => {
                outage.recovered();
                return Ok(done);
            }
            Err(error) => error,
        };
        tries += 1;
        let may_pass = error.is::<sealpipe_objects::Error>() || error.is::<io::Error>();
        if !may_pass || context.stop.is_cancelled() || (context.once && tries == TRIES_IF_ONCE) {
            return Err(error);
        }
        context.stop.run_until_cancelled(tokio::time::sleep(outage.failed(error))).await;
    }
}
