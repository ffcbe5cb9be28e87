//! A case becomes a `canary_issued` event, a response for each earlier use, and the response that it
//! asks about. The result must be the same whether the issue comes first or last.

use anyhow::ensure;
use sealpipe_deployment::SUPPORTED;
use sealpipe_evidence::canary::{ISSUED_EVENT, IssuedVersion, RESPONSE_EVENT, ResponseVersion};
use sealpipe_producer::sha256;
use serde_json::json;

use crate::case::{self, Case};
use crate::harness::Harness;
use crate::stream::{Stream, record_about};

pub fn run(harness: &Harness, case: &Case) -> anyhow::Result<()> {
    let (input, stream) = (&case.input, Stream::new()?);
    stream.deployment.sign_canary_policy(u32::MAX);
    let (challenge, key) = (&input["challenge"], &stream.deployment.canaries);
    let issued = json!({
        "schema_version": IssuedVersion::TEXT,
        "request_id": challenge["request_id"],
        "value_sha256": challenge["value_sha256"],
        "issued_at": challenge["issued_at"],
        "expires_at": challenge["expires_at"],
        "route": SUPPORTED.route,
        "model": SUPPORTED.model,
        "policy_digest": input["policy_digest"],
        "capability_digest": input["capability_digest"],
        "producer_id": key.producer_id(),
        "key_id": key.key_id(),
    });
    let response_sha256 = sha256(&case::bytes(input, "response")?);
    let response = |uses: u64| {
        let signed = key.sign(&json!({
            "schema_version": ResponseVersion::TEXT,
            "response_id": uses.to_string(),
            "responded_at": input["now"],
            "issued": issued,
            "response_sha256": response_sha256,
            "producer_id": key.producer_id(),
            "key_id": key.key_id(),
        }));
        let (text, encoded) = (&input["response"], &input["response_b64"]);
        json!({"event_type": RESPONSE_EVENT, "event_id": uses, "signed": signed, "value": challenge["value"], "response": text, "response_b64": encoded})
    };
    let earlier_uses = input["earlier_uses"].as_u64().unwrap_or_default();
    let responses: Vec<_> = (0..=earlier_uses).map(|uses| response(uses).to_string()).collect();
    let issue = vec![
        json!({"event_type": ISSUED_EVENT, "event_id": "issue", "signed": key.sign(&issued)})
            .to_string(),
    ];

    for events in [[issue.clone(), responses.clone()], [responses, issue]] {
        let found =
            record_about(stream.run(harness, &events.concat())?, &earlier_uses.to_string())?;
        ensure!(
            found == case.expected
                || (case.may_be_refused() && found["finding_status"] == "FINDING"),
            "got {found}"
        );
    }
    Ok(())
}
