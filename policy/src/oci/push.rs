//! Publishes a module with a signature in cosign 2's layout, which cosign 3 reads too.
//!
//! - The same module always gives the same manifest, so a second signer's push adds a signature.
//! - The tag moves last, so it never points at a module that is not yet signed.

use serde_json::{Value, json};

use super::layout::{
    Descriptor, IMAGE_MANIFEST, RawSignature, SIGNATURE_ANNOTATION, SIMPLE_SIGNING_LAYER,
    WASM_LAYER, signature_layers, signature_tag,
};
use super::registry::{Access, Registry};
use super::{DockerConfig, Reference};
use crate::signature::{SIMPLE_SIGNING_TYPE, Subject};
use crate::{Cause, Digest, FileCheck, Identity, Manifest, PrivateKey, Refusal};

const WASM_CONFIG: &str = "application/vnd.wasm.config.v0+json";
const IMAGE_CONFIG: &str = "application/vnd.oci.image.config.v1+json";

/// Pushes `wasm`, signed by `key`, and returns its reference with the digest filled in.
/// With no tag in `reference`, the module's version is the tag. Blocks.
pub fn push_module(
    wasm: &[u8],
    reference: &Reference,
    key: &PrivateKey,
    docker: &DockerConfig,
) -> Result<Reference, Refusal> {
    let Manifest { name, version, .. } = Manifest::of(wasm)?;
    if reference.digest().is_some() {
        return Err(
            Cause::BadReference.because("a push needs a tag, not a digest", "remove @sha256:…")
        );
    }
    let mut reference = reference.clone();
    // A tag cannot hold '+'; Helm writes versions the same way.
    let tag = reference.tag.get_or_insert_with(|| version.to_string().replace('+', "_")).clone();
    let push = || {
        let mut registry = Registry::connect(&reference, docker, Access::Push)?;
        let mut layer = registry.put_blob(WASM_LAYER, wasm)?;
        layer.annotations.insert("org.opencontainers.image.title".into(), format!("{name}.wasm"));
        let config =
            json!({ "architecture": "wasm", "os": "wasip2", "layerDigests": [layer.digest] });
        let manifest = image(&mut registry, WASM_CONFIG, &config, &[layer])?;
        let subject = Subject::of(&manifest);
        registry.put_manifest(&subject.digest.to_string(), &manifest)?;
        sign(&mut registry, &reference, subject, key)?;
        registry.put_manifest(&tag, &manifest)?;
        Ok(reference.with_digest(subject.digest))
    };
    push().map_err(|refusal: Refusal| refusal.about(&reference))
}

fn sign(
    registry: &mut Registry<'_>,
    reference: &Reference,
    subject: Subject<'_>,
    key: &PrivateKey,
) -> Result<(), Refusal> {
    let payload = json!({
        "critical": {
            "identity": { "docker-reference": format!("{}/{}", reference.registry, reference.repository) },
            "image": { "docker-manifest-digest": subject.digest },
            "type": SIMPLE_SIGNING_TYPE,
        },
        "optional": null,
    });
    let payload = payload.to_string().into_bytes();
    let mut layers = signature_layers(registry, subject.digest)?;
    let check = FileCheck::by(Identity::Key(key.public_key().clone()));
    let is_ours = |layer: &Descriptor| {
        let signature = RawSignature::of_layer(layer, payload.clone()).parse();
        signature.and_then(|signature| check.check(&signature, subject)).is_ok()
    };
    if layers.iter().any(is_ours) {
        return Ok(());
    }
    let mut layer = registry.put_blob(SIMPLE_SIGNING_LAYER, &payload)?;
    layer.annotations.insert(SIGNATURE_ANNOTATION.into(), key.sign(&payload)?.to_base64());
    layers.push(layer);
    let digests: Vec<Digest> = layers.iter().map(|layer| layer.digest).collect();
    let config = json!({ "architecture": "", "os": "", "rootfs": { "type": "layers", "diff_ids": digests } });
    let manifest = image(registry, IMAGE_CONFIG, &config, &layers)?;
    registry.put_manifest(&signature_tag(subject.digest), &manifest)
}

/// Uploads `config`, and returns the text of a manifest of it and `layers`.
fn image(
    registry: &mut Registry<'_>,
    config_type: &str,
    config: &Value,
    layers: &[Descriptor],
) -> Result<Vec<u8>, Refusal> {
    let config = registry.put_blob(config_type, config.to_string().as_bytes())?;
    let manifest = json!({ "schemaVersion": 2, "mediaType": IMAGE_MANIFEST, "config": config, "layers": layers });
    Ok(manifest.to_string().into_bytes())
}
