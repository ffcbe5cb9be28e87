//! Tests a bucket as AID-D-005.001-G005 describes. The only object that it tries to delete is its own canary.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use sealpipe_objects::{Error, ErrorKind, Lock, LockMode, Store};
use sealpipe_policy::PrivateKey;
use serde::Serialize;
use serde_json::json;

use crate::format::{CHECKS, random_id};

const JSON: &str = "application/json";

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub detail: String,
}

/// `reader` and `writer` are one location under two identities. An outage is an error, never a pass.
pub fn check_bucket(reader: &Store, writer: &Store, key: &PrivateKey) -> Result<Vec<Check>> {
    let bucket = |store| {
        Store::bucket(store)
            .context("a folder has no locks to check\n  fix: give s3://BUCKET/PREFIX")
    };
    let settings = bucket(reader)?.settings()?;
    let mut checks = Vec::new();
    let mut note = |name, passed, detail: String| checks.push(Check { name, passed, detail });
    let enabled = |is_so| if is_so { "enabled" } else { "not enabled" }.to_owned();
    note("versioning", settings.is_versioned, enabled(settings.is_versioned));
    note("object_lock", settings.has_object_lock, enabled(settings.has_object_lock));
    let has_default = matches!(settings.default_retention, Some((LockMode::Compliance, 1..)));
    let retention =
        settings.default_retention.map(|(mode, days)| format!("{mode:?} mode for {days} days"));
    note("default_retention", has_default, retention.unwrap_or("none".into()));
    let has_kms =
        settings.default_encryption.as_ref().is_some_and(|kind| kind.starts_with("aws:kms"));
    let encryption =
        [settings.default_encryption, settings.default_kms_key_id].into_iter().flatten();
    let encryption =
        encryption.reduce(|kind, key| format!("{kind} with {key}")).unwrap_or("none".into());
    note("encryption", has_kms, encryption.escape_debug().to_string());

    // With no lock of its own, the canary shows that the bucket's default applies.
    let a_day = Timestamp::now() + SignedDuration::from_hours(24);
    let lock = Lock { retain_until: (!has_default).then_some(a_day), ..Lock::default() };
    let name = format!("{CHECKS}{}.json", random_id());
    let canary = json!({
        "schema_version": "sealpipe.archive_canary.v1",
        "uri": writer.location().uri(&name),
        "written_at": Timestamp::now(),
    })
    .to_string();
    let bundle = key.bundle_for(canary.as_bytes())?;
    let written = writer.put_locked(&format!("{name}.sigstore.json"), bundle, JSON, &lock);
    let receipt = match answer(
        written.and_then(|_| writer.put_locked(&name, canary.clone(), JSON, &lock)),
    )? {
        Ok(receipt) => receipt,
        Err(error) => {
            note("canary_written", false, error.to_string());
            return Ok(checks);
        }
    };
    let version = receipt.version_id.unwrap_or_default();
    note("canary_written", true, format!("{}, version {}", receipt.uri, version.escape_debug()));

    let read_back = || {
        Ok::<_, Error>(match answer(reader.read(&name, Some(&version), canary.len() as u64))? {
            Ok((stored, bytes)) => {
                match stored.retain_until.filter(|_| stored.is_immutable_until(Timestamp::now())) {
                    Some(until) if bytes == canary.as_bytes() => {
                        (true, format!("the same bytes, in COMPLIANCE mode until {until}"))
                    }
                    _ => (false, "other bytes, or no COMPLIANCE lock".into()),
                }
            }
            Err(error) => (false, error.to_string()),
        })
    };
    let (passed, detail) = read_back()?;
    note("canary_read_back", passed, detail);

    let overwrite = answer(writer.put_locked(&name, "{}", JSON, &lock))?;
    let is_kept = overwrite.is_err_and(|error| error.kind == ErrorKind::Exists);
    note(
        "overwrite_refused",
        is_kept,
        if is_kept { "If-None-Match holds" } else { "If-None-Match had no effect" }.into(),
    );

    match answer(bucket(writer)?.delete_version(&name, &version))? {
        Ok(()) => note("versioned_delete_denied", false, "the service accepted the delete".into()),
        Err(error) => note(
            "versioned_delete_denied",
            matches!(error.kind, ErrorKind::Denied | ErrorKind::Refused),
            error.to_string(),
        ),
    }
    let (passed, detail) = read_back()?;
    note("canary_survived", passed, detail);
    Ok(checks)
}

/// Sets an outage apart from what the service really said.
fn answer<T>(result: Result<T, Error>) -> Result<Result<T, Error>, Error> {
    match result {
        Err(error) if error.kind == ErrorKind::Outage => Err(error),
        result => Ok(result),
    }
}
