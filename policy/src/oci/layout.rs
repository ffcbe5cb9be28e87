//! How a module and cosign's signatures of it are laid out in a registry.
//!
//! cosign 2 keeps signatures as the layers of a manifest tagged `sha256-HEX.sig`. cosign 3 keeps
//! each as a bundle in a manifest that refers to the artifact; a registry with no referrers API
//! lists those in an index tagged `sha256-HEX`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sigstore_verify::types::PayloadBytes as Base64;

use super::Reference;
use super::registry::Registry;
use crate::files::{MAX_SIGNATURES, too_many_signatures};
use crate::signature::Signature;
use crate::{Cause, Digest, Refusal};

pub(super) const IMAGE_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const ACCEPTED_MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json";
pub(super) const WASM_LAYER: &str = "application/wasm";
pub(super) const SIMPLE_SIGNING_LAYER: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
pub(super) const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

const OLDER_WASM_LAYERS: [&str; 2] = [
    "application/vnd.wasm.content.layer.v1+wasm",
    "application/vnd.module.wasm.content.layer.v1+wasm",
];
const BUNDLE_PREFIX: &str = "application/vnd.dev.sigstore.bundle";
/// What a fallback index gives as the type of cosign 3's referrers.
const EMPTY: &str = "application/vnd.oci.empty.v1+json";
/// A signature takes about 10 KiB. Anything much larger is an attestation, and is not fetched.
const MAX_SIGNATURE_BYTES: u64 = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    artifact_type: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self {
            media_type: media_type.into(),
            digest: Digest::of(bytes),
            size: bytes.len() as u64,
            artifact_type: None,
            annotations: BTreeMap::new(),
        }
    }

    fn may_be_a_bundle(&self) -> bool {
        self.artifact_type
            .as_ref()
            .is_none_or(|kind| kind == EMPTY || kind.starts_with(BUNDLE_PREFIX))
    }
}

/// An image manifest, which has `layers`, or an index, which has `manifests`.
#[derive(Default, Deserialize)]
pub(super) struct Image {
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

impl Image {
    pub fn parse(text: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(text)
            .map_err(|error| bad_artifact(&format!("a manifest is malformed: {error}")))
    }

    fn parse_if_any(text: Option<Vec<u8>>) -> Result<Self, Refusal> {
        text.map_or_else(|| Ok(Self::default()), |text| Self::parse(&text))
    }

    fn layers(self) -> impl Iterator<Item = Descriptor> {
        self.layers.into_iter().flatten()
    }

    pub fn module_layer(self) -> Result<Descriptor, Refusal> {
        let is_wasm = |kind: &str| kind == WASM_LAYER || OLDER_WASM_LAYERS.contains(&kind);
        let mut modules = self.layers().filter(|layer| is_wasm(&layer.media_type));
        match (modules.next(), modules.next()) {
            (Some(layer), None) => Ok(layer),
            _ => Err(bad_artifact(&format!(
                "it does not have exactly one layer of type {WASM_LAYER}"
            ))),
        }
    }
}

/// An artifact's manifest and its signatures as they were served, none of it verified.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct SignedManifest {
    pub manifest: Base64,
    pub signatures: Vec<RawSignature>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct RawSignature {
    bundle: Base64,
    payload: Option<Base64>,
}

impl RawSignature {
    pub fn parse(&self) -> Result<Signature, Refusal> {
        Signature::parse(self.bundle.as_bytes(), self.payload.clone().map(Base64::into_bytes))
    }

    /// A layer's annotations are the fields of a legacy bundle under other names.
    pub fn of_layer(layer: &Descriptor, payload: Vec<u8>) -> Self {
        let annotation = |name: &str| layer.annotations.get(name);
        let bundle = json!({
            "base64Signature": annotation(SIGNATURE_ANNOTATION),
            "cert": annotation("dev.sigstore.cosign/certificate").map(|pem| Base64::from_bytes(pem.as_bytes())),
            // Text that is not JSON stays a string, which makes the bundle malformed.
            "rekorBundle": annotation("dev.sigstore.cosign/bundle")
                .map(|text| serde_json::from_str(text).unwrap_or_else(|_| Value::from(text.as_str()))),
        });
        Self { bundle: bundle.to_string().into_bytes().into(), payload: Some(payload.into()) }
    }
}

impl SignedManifest {
    pub fn fetch(registry: &mut Registry<'_>, reference: &Reference) -> Result<Self, Refusal> {
        let manifest = registry.manifest(&reference.target())?.ok_or_else(|| {
            Cause::RegistryRefused
                .because("the registry does not have it", "check the repository and tag")
        })?;
        let digest = Digest::of(&manifest);
        let mut layers = signature_layers(registry, digest)?;
        layers.retain(|layer| layer.media_type == SIMPLE_SIGNING_LAYER);
        layers.extend(bundle_layers(registry, digest)?);
        layers.retain(|layer| layer.size <= MAX_SIGNATURE_BYTES);
        if layers.len() > MAX_SIGNATURES {
            return Err(too_many_signatures());
        }
        let signatures = layers.iter().map(|layer| {
            let bytes = registry.blob(layer, MAX_SIGNATURE_BYTES)?;
            Ok(if layer.media_type == SIMPLE_SIGNING_LAYER {
                RawSignature::of_layer(layer, bytes)
            } else {
                RawSignature { bundle: bytes.into(), payload: None }
            })
        });
        Ok(Self {
            manifest: manifest.into(),
            signatures: signatures.collect::<Result<_, Refusal>>()?,
        })
    }
}

pub(super) fn signature_tag(digest: Digest) -> String {
    format!("sha256-{}.sig", digest.hex())
}

/// cosign 2's signatures of the manifest with this digest.
pub(super) fn signature_layers(
    registry: &mut Registry<'_>,
    digest: Digest,
) -> Result<Vec<Descriptor>, Refusal> {
    Ok(Image::parse_if_any(registry.manifest(&signature_tag(digest))?)?.layers().collect())
}

/// cosign 3's.
fn bundle_layers(registry: &mut Registry<'_>, digest: Digest) -> Result<Vec<Descriptor>, Refusal> {
    let index = match registry.referrers(digest)? {
        None => registry.manifest(&format!("sha256-{}", digest.hex()))?,
        index => index,
    };
    let mut referrers = Image::parse_if_any(index)?.manifests.unwrap_or_default();
    referrers.retain(Descriptor::may_be_a_bundle);
    if referrers.len() > MAX_SIGNATURES {
        return Err(too_many_signatures());
    }
    let mut bundles = Vec::new();
    for referrer in referrers {
        let image = Image::parse_if_any(registry.manifest(&referrer.digest.to_string())?)?;
        bundles.extend(image.layers().find(|layer| layer.media_type.starts_with(BUNDLE_PREFIX)));
    }
    Ok(bundles)
}

pub(super) fn bad_artifact(problem: &str) -> Refusal {
    Cause::BadArtifact.because(
        problem,
        "check the reference, or publish the module again with `sealpipe module push`",
    )
}
