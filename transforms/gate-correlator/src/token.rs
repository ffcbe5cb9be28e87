//! Reads gate events from compact JWS, and authenticates a batch of them together.
//!
//! The algorithm is always Ed25519 and the key always the registry's, whatever a header asks for.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use sealpipe_detector::stored::Short;
use sealpipe_detector::{Keys, input};
use sealpipe_evidence::gate::{self, EventVersion, Policy, Verdict};
use sealpipe_evidence::registry::{Key, Purpose};
use sealpipe_sdk::json::{Document, Indexer, Kind, Value, key_hash};
use sealpipe_sdk::{ConfigError, Setup, signatures};

use crate::result::{Cause, Names};

const MAX_DEPTH: usize = 128;
/// A token has exactly these claims. They are in the order in which most signers write them.
const CLAIMS: [&str; 18] = [
    "aud",
    "event_id",
    "exp",
    "iat",
    "iss",
    "jti",
    "model",
    "nbf",
    "normalized_hash",
    "observed_at",
    "policy_code",
    "request_id",
    "route",
    "schema_version",
    "session_id",
    "signals",
    "user_id",
    "verdict",
];

/// A gate's decision. Times are microseconds since the Unix epoch.
pub struct Decision {
    pub names: Names,
    pub event_id: Short,
    pub request_id: Short,
    pub verdict: Verdict,
    pub policy_code: Option<String>,
    pub normalized_hash: [u8; 64],
    pub observed_at: i64,
    pub valid_from: i64,
    pub expires_at: i64,
    pub is_applicable: bool,
}

pub struct Refusal {
    pub cause: Cause,
    /// As far as the token claims them, so that even a forged one can be traced.
    pub names: Names,
}

pub struct Reader {
    keys: Vec<(Key, [u8; 32])>,
    indexer: Indexer,
    claim_hashes: [u32; 18],
    json: Vec<u8>,
    /// The last good header and its `kid`, since a gate repeats it in every token.
    header: Option<(Vec<u8>, Option<String>)>,
}

/// A decision that holds if one of its checks does.
struct Unverified {
    decision: Decision,
    checks: Range<usize>,
}

/// A key's place in the list, a message and its signature.
type Check<'a> = (usize, &'a [u8], [u8; 64]);

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { cause, names: Names::default() }
    }
}

impl Reader {
    pub fn configure(setup: &Setup) -> Result<Self, ConfigError> {
        let keys: Vec<_> = Keys::configure(setup)?.into_listed_for(Purpose::Gates).collect();
        if keys.is_empty() {
            let fix = "add what `sealpipe produce entry --purpose gates` prints, and sign it again";
            return Err(ConfigError::new("registry", "it lists no key for gate events", fix));
        }
        let claim_hashes = CLAIMS.map(|name| key_hash(name.as_bytes()));
        let indexer = Indexer::new(MAX_DEPTH);
        Ok(Self { keys, indexer, claim_hashes, json: Vec::new(), header: None })
    }

    pub fn read<'a>(
        &mut self,
        tokens: impl Iterator<Item = &'a [u8]>,
        policy: &Policy,
    ) -> Vec<Result<Decision, Refusal>> {
        let mut checks = Vec::new();
        let read: Vec<_> = tokens.map(|token| self.open(token, policy, &mut checks)).collect();
        let requests = checks
            .iter()
            .map(|(key, message, signature)| (&self.keys[*key].1, *message, signature));
        let holds = signatures::verify_each_ed25519(&requests.collect::<Vec<_>>());
        let verify = |Unverified { decision, checks: mut own }| {
            let signer = own.find(|check| holds[*check]).map(|check| &self.keys[checks[check].0].0);
            let signed_at = Timestamp::from_microsecond(decision.observed_at);
            let cause = match signer {
                None => Cause::SignatureInvalid,
                Some(key) if !key.revoked && signed_at.is_ok_and(|at| key.is_valid_at(at)) => {
                    return Ok(decision);
                }
                Some(_) => Cause::KeyNotAuthorized,
            };
            Err(Refusal { cause, names: decision.names })
        };
        read.into_iter().map(|token| token.and_then(verify)).collect()
    }

    fn open<'a>(
        &mut self,
        token: &'a [u8],
        policy: &Policy,
        checks: &mut Vec<Check<'a>>,
    ) -> Result<Unverified, Refusal> {
        let is_dot = |byte: &u8| *byte == b'.';
        let dots = token.iter().position(is_dot).zip(token.iter().rposition(is_dot));
        let (first, last) = dots.filter(|(first, last)| first < last).ok_or(Cause::Malformed)?;
        self.read_header(&token[..first])?;
        let mut signature = [0; 64];
        if BASE64_URL_SAFE_NO_PAD.decode_slice(&token[last + 1..], &mut signature) != Ok(64) {
            return Err(Cause::Malformed.into());
        }
        let payload = decode(&token[first + 1..last], &mut self.json, &mut self.indexer)?;
        let root = payload.root();
        let refuse = |cause| Refusal { cause, names: Names::claimed(root) };
        let claims =
            claims(root, &self.claim_hashes).ok_or_else(|| refuse(Cause::ClaimsInvalid))?;
        let decision = decision(claims, policy).ok_or_else(|| refuse(Cause::ClaimsInvalid))?;
        let [audience, _, _, _, issuer, ..] = claims;
        if !names_us(audience) {
            return Err(refuse(Cause::WrongAudience));
        }

        // A `kid` only saves trying the issuer's other keys.
        let kid = self.header.as_ref().and_then(|(_, kid)| kid.as_deref());
        let issuers =
            || self.keys.iter().enumerate().filter(|(_, (key, _))| issuer.is(&key.producer_id));
        let named = issuers().find(|(_, (key, _))| Some(&*key.key_id) == kid).map(|(at, _)| at);
        let candidates = issuers().filter(|(at, _)| named.is_none_or(|named| named == *at));
        let start = checks.len();
        checks.extend(candidates.map(|(key, _)| (key, &token[..last], signature)));
        if checks.len() == start {
            return Err(refuse(Cause::UnknownIssuer));
        }
        Ok(Unverified { decision, checks: start..checks.len() })
    }

    fn read_header(&mut self, text: &[u8]) -> Result<(), Cause> {
        if self.header.as_ref().is_some_and(|(known, _)| known == text) {
            return Ok(());
        }
        let header = decode(text, &mut self.json, &mut self.indexer)?;
        let field = |name| header.root().get(name);
        let is_expected = field("alg").is_some_and(|alg| alg.is(gate::ALGORITHM))
            && field("typ").is_some_and(|typ| typ.is(gate::TOKEN_TYPE))
            && field("kid").is_none_or(Value::is_text)
            && field("crit").or(field("b64")).is_none();
        if !is_expected {
            return Err(Cause::HeaderInvalid);
        }
        self.header =
            Some((text.into(), field("kid").and_then(Value::as_str).map(Cow::into_owned)));
        Ok(())
    }
}

fn decode<'a>(
    part: &[u8],
    json: &'a mut Vec<u8>,
    indexer: &mut Indexer,
) -> Result<Document<'a>, Cause> {
    json.clear();
    BASE64_URL_SAFE_NO_PAD.decode_vec(part, json).map_err(|_| Cause::Malformed)?;
    let document = indexer.parse(json).ok();
    document.filter(|document| document.facts.duplicate_key.is_none()).ok_or(Cause::Malformed)
}

/// In the order of [`CLAIMS`], if the object has those and no others. It has no key twice.
fn claims<'a>(object: Value<'a>, hashes: &[u32; 18]) -> Option<[Value<'a>; 18]> {
    let (mut values, mut count) = ([object; 18], 0);
    for (key, value) in object.members() {
        let is_at = |place: &usize| hashes[*place] == key.key_hash() && key.is(CLAIMS[*place]);
        values[(count..18).chain(0..count).find(is_at)?] = value;
        count += 1;
    }
    (count == 18).then_some(values)
}

fn decision(claims: [Value<'_>; 18], policy: &Policy) -> Option<Decision> {
    let [_, event_id, exp, iat, _, jti, model, nbf, hash, rest @ ..] = claims;
    let [observed_at, code, request_id, route, version, session, signals, user, verdict] = rest;
    let is_filled = |value: Value<'_>| !value.unquoted().is_empty();
    let is_well_formed = version.is(EventVersion::TEXT)
        && jti.is_text()
        && signals.kind() == Kind::Object
        && [session, route, model].into_iter().all(is_filled)
        && (code.is_null() || is_filled(code));
    let normalized_hash: [u8; 64] = (*hash.decoded()).try_into().ok()?;
    if !is_well_formed || !normalized_hash.iter().all(u8::is_ascii_hexdigit) {
        return None;
    }
    let is_anonymous = user.is_null() || user.is("");
    let observed_at = DateTimeParser::new().parse_timestamp(observed_at.decoded()).ok()?;
    Some(Decision {
        event_id: gate::uuid(&event_id.decoded())?,
        request_id: gate::uuid(&request_id.decoded())?,
        names: Names {
            event_id: event_id.as_str()?.into(),
            request_id: request_id.as_str()?.into(),
            session_id: input::bounded_id(session),
            user_id: (!is_anonymous).then(|| input::bounded_id(user)),
        },
        verdict: match &*verdict.decoded() {
            b"allow" => Verdict::Allow,
            b"deny" => Verdict::Deny,
            b"soft_flag" => Verdict::SoftFlag,
            _ => return None,
        },
        policy_code: (!code.is_null()).then(|| input::bounded_id(code)),
        normalized_hash,
        observed_at: observed_at.as_microsecond(),
        valid_from: numeric_date(iat)?.max(numeric_date(nbf)?),
        expires_at: numeric_date(exp)?,
        is_applicable: policy.applies_to(&route.decoded(), &model.decoded()),
    })
}

/// JWT times count in whole seconds.
fn numeric_date(claim: Value<'_>) -> Option<i64> {
    let seconds = claim.as_number().or_else(|| claim.as_number::<f64>().map(|time| time as i64));
    seconds.map(|seconds| seconds.saturating_mul(1_000_000))
}

fn names_us(audience: Value<'_>) -> bool {
    audience.is(gate::AUDIENCE)
        || audience.elements().all(Value::is_text)
            && audience.elements().any(|one| one.is(gate::AUDIENCE))
}
