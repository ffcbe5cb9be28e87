//! What stands in for redacted data, and how it is recognised when it comes by again.

use std::ops::Range;

use sealpipe_sdk::hmac;

pub const MASK: &str = "<redacted>";
pub const KEY_NAME: &str = "digest";
const DIGEST: &str = "<hmac-sha256:";
const PSEUDONYM: &str = "<pseudonym:";
const PSEUDONYM_BYTES: usize = 16;
pub const MAX_VERSION_BYTES: usize = 64;

/// A keyed digest in hex.
pub struct KeyedDigest([u8; 64]);

impl KeyedDigest {
    pub fn of(message: &[u8]) -> Self {
        let mut digits = [0; 64];
        hex::encode_to_slice(hmac::sha256(KEY_NAME, message), &mut digits)
            .expect("two digits a byte");
        Self(digits)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("hex is ASCII")
    }
}

/// `<hmac-sha256:VERSION:HEX:LENGTH>`
pub fn digest(key_version: &str, canonical: &[u8], length: usize) -> String {
    [DIGEST, key_version, ":", KeyedDigest::of(canonical).as_str(), ":", &length.to_string(), ">"]
        .concat()
}

/// `<pseudonym:VERSION:HEX>`. No JSON text starts as its message does, so it never equals a digest.
pub fn pseudonym(key_version: &str, text: &[u8]) -> String {
    let digest = KeyedDigest::of(&[b"pseudonym:", text].concat());
    [PSEUDONYM, key_version, ":", &digest.as_str()[..2 * PSEUDONYM_BYTES], ">"].concat()
}

pub fn is_version_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(byte)
}

/// What follows the marker that opens `text`, if one does.
pub fn strip(text: &[u8]) -> Option<&[u8]> {
    let pseudonym = || keyed(text, PSEUDONYM, PSEUDONYM_BYTES)?.strip_prefix(b">");
    text.strip_prefix(MASK.as_bytes()).or_else(|| strip_digest(text)).or_else(pseudonym)
}

pub fn strip_digest(text: &[u8]) -> Option<&[u8]> {
    let length = keyed(text, DIGEST, 32)?.strip_prefix(b":")?;
    skip(length, 10, u8::is_ascii_digit).strip_prefix(b">")
}

fn keyed<'a>(text: &'a [u8], opening: &str, bytes: usize) -> Option<&'a [u8]> {
    let version = text.strip_prefix(opening.as_bytes())?;
    let digits = skip(version, MAX_VERSION_BYTES, is_version_byte).strip_prefix(b":")?;
    let (digits, rest) = digits.split_at_checked(2 * bytes)?;
    digits.iter().all(u8::is_ascii_hexdigit).then_some(rest)
}

fn skip(text: &[u8], most: usize, wanted: fn(&u8) -> bool) -> &[u8] {
    &text[text.iter().take(most).take_while(|byte| wanted(byte)).count()..]
}

/// Where runs of markers stand in a text, in order. A preview may end inside a mask.
pub fn runs(text: &[u8]) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for start in memchr::memchr_iter(b'<', text) {
        let is_cut = MASK.as_bytes().starts_with(&text[start..]);
        let Some(rest) = strip(&text[start..]).or(is_cut.then_some(&[])) else { continue };
        let end = text.len() - rest.len();
        match runs.last_mut() {
            Some(run) if run.end == start => run.end = end,
            _ => runs.push(start..end),
        }
    }
    runs
}
