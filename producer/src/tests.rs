use std::fs;
use std::os::unix::fs::PermissionsExt;

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use sealpipe_evidence::canonical;
use serde_json::json;

use crate::*;

fn key() -> SigningKey {
    SigningKey::from_seed("gateway", "k1", &[7; 32])
}

fn issuer() -> Issuer {
    let policy = json!({"schema_version": "sealpipe.canary_policy.v1", "policy_version": "1", "ttl_seconds": 60});
    let profile = json!({
        "schema_version": "sealpipe.canary_capability_profile.v1",
        "policy_version": "1",
        "supported": [{"route": "chat", "model": "m"}],
    });
    Issuer::new(policy.to_string().as_bytes(), profile.to_string().as_bytes()).unwrap()
}

#[test]
fn a_signature_covers_the_json_that_python_writes() {
    let signed = key().sign(&json!({"b": "é", "a": 1}));
    let public_key = key().registry_entry(Purpose::Manifests, &[]).public_key().unwrap();
    let signature = BASE64_STANDARD.decode(signed.signature_b64).unwrap();
    let verifier = UnparsedPublicKey::new(&ED25519, public_key);
    verifier.verify(br#"{"a":1,"b":"\u00e9"}"#, &signature).unwrap();
}

#[test]
fn a_key_file_is_private_is_never_replaced_and_survives_an_editor() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key.pem");
    key().save(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(SigningKey::generate("other", "k2").save(&path).is_err());

    let text = fs::read_to_string(&path).unwrap();
    for (case, text, loads) in [
        ("as written", text.clone(), true),
        ("BOM and CRLF", format!("\u{feff}\r\n{}", text.trim_end().replace('\n', "\r\n")), true),
        ("no names", text.split_once('\n').unwrap().1.into(), false),
        ("no key", text.split_once('\n').unwrap().0.into(), false),
    ] {
        fs::write(&path, text).unwrap();
        let signed = SigningKey::load(&path).ok().map(|key| key.sign(&key.key_id().to_owned()));
        assert_eq!(signed, loads.then(|| key().sign(&"k1".to_owned())), "{case}");
    }
}

#[test]
fn a_resumed_conversation_continues_its_chain() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("conversation.json");
    let mut conversation = Conversation::new("c");
    let first = conversation.turn(&key(), NewTurn::text(Role::User, "hello")).body;
    conversation.save(&path).unwrap();

    let binary = NewTurn { content: b"\xff", ..NewTurn::text(Role::Tool, "") };
    let second = Conversation::load(&path).unwrap().turn(&key(), binary).body;
    let previous = sha256(&canonical::serialize(&first.envelope).unwrap());
    assert_eq!(second.envelope.payload.prev_envelope_sha256, previous);
    assert_eq!(second.envelope.payload.turn_index, 1);
    assert_eq!((second.content, second.content_b64.as_deref()), (None, Some("/w==")));
}

#[test]
fn the_turns_since_the_assistant_spoke_are_new() {
    use Role::{Assistant, System, Tool, User};
    for (roles, want) in [
        (&[][..], 0),
        (&[System, User], 2),
        (&[System, User, Assistant], 1),
        (&[User, Assistant, Tool, Tool], 2),
    ] {
        let mut conversation = Conversation::new("c");
        for &role in roles {
            conversation.turn(&key(), NewTurn::text(role, ""));
        }
        let manifest = conversation.manifest(&key(), Assembly::default()).unwrap();
        assert_eq!(manifest.body.signed.payload.new_turn_count, want, "{roles:?}");
    }
}

#[test]
fn a_manifest_that_would_contradict_itself_is_not_signed() {
    for assembly in [
        Assembly { new_turn_count: Some(1), ..Assembly::default() },
        Assembly { content_sha256s: Some(vec![sha256(b"")]), ..Assembly::default() },
    ] {
        assert!(Conversation::new("c").manifest(&key(), assembly).is_err());
    }
}

#[test]
fn a_challenge_is_issued_only_within_the_profile_and_its_event_omits_the_value() {
    let request = Request { route: "chat", model: "m", ..Request::default() };
    assert!(issuer().issue(&key(), Request { model: "other", ..request }).is_err());
    let (challenge, event) = issuer().issue(&key(), request).unwrap();
    assert_eq!(challenge.value().strip_prefix("canary_").map(str::len), Some(32));
    assert!(challenge.prompt_fragment().contains(challenge.value()));
    assert!(!event.to_json().contains(challenge.value()));
}

#[test]
fn an_answer_is_returned_only_from_a_reply_that_kept_the_contract() {
    use Withheld::{ContractBroken, Expired, Leaked, Mismatched};
    let good = r#"{"answer":"hi","_integrity_challenge":"$V"}"#;
    for (case, reply, seconds, want) in [
        ("good, at the last moment", good, 60, Ok("hi")),
        ("late", good, 61, Err(Expired)),
        ("leaked", r#"{"answer":"it is $V","_integrity_challenge":"$V"}"#, 0, Err(Leaked)),
        ("in capitals", r#"{"answer":"$SHOUTED","_integrity_challenge":"$V"}"#, 0, Err(Leaked)),
        ("another value", r#"{"answer":"hi","_integrity_challenge":"x"}"#, 0, Err(Mismatched)),
        ("no challenge", r#"{"answer":"hi"}"#, 0, Err(ContractBroken)),
        ("extra field", &good.replace('}', r#","x":1}"#), 0, Err(ContractBroken)),
        ("repeated field", &good.replace('}', r#","answer":"$V"}"#), 0, Err(ContractBroken)),
        ("array", r#"["hi","$V"]"#, 0, Err(ContractBroken)),
        ("prose", "hi", 0, Err(ContractBroken)),
    ] {
        let issued_at = Some(Timestamp::UNIX_EPOCH);
        let request = Request { route: "chat", model: "m", request_id: None, issued_at };
        let (challenge, _) = issuer().issue(&key(), request).unwrap();
        let shouted = challenge.value()["canary_".len()..].to_uppercase();
        let reply = reply.replace("$V", challenge.value()).replace("$SHOUTED", &shouted);
        let at = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
        let Stripped { answer, event } = challenge.strip(&key(), reply.as_bytes(), Some(at));
        assert_eq!(answer, want.map(String::from), "{case}");
        assert_eq!(event.body.response, Some(reply), "{case}");
    }
}
