//! `ListObjectVersions`, a page at a time.

use std::iter;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::Bucket;
use crate::{Entry, Error, ErrorKind};

/// Versions and delete markers alternate, and only a list of all the elements keeps their order.
#[derive(Deserialize)]
struct Page {
    #[serde(rename = "$value")]
    items: Vec<Item>,
}

#[derive(Deserialize)]
enum Item {
    Version(Version),
    DeleteMarker(Version),
    IsTruncated(bool),
    EncodingType(String),
    NextKeyMarker(String),
    NextVersionIdMarker(String),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    key: String,
    version_id: Option<String>,
    #[serde(default)]
    size: u64,
}

/// A key and a version id, after which a page starts.
type Marker = (String, String);

impl Bucket {
    pub(crate) fn list(
        &self,
        prefix: &str,
    ) -> impl Iterator<Item = Result<Entry, Error>> + use<'_> {
        let prefix = format!("{}{prefix}", self.prefix);
        let (mut entries, mut next) = (Vec::new().into_iter(), Some(Marker::default()));
        iter::from_fn(move || {
            while entries.len() == 0 {
                match self.page(&prefix, &next.take()?) {
                    Ok((page, marker)) => (entries, next) = (page.into_iter(), marker),
                    Err(error) => return Some(Err(error)),
                }
            }
            entries.next().map(Ok)
        })
    }

    fn page(&self, prefix: &str, after: &Marker) -> Result<(Vec<Entry>, Option<Marker>), Error> {
        // XML cannot hold every key, so keys are asked for in URL encoding.
        let mut query = vec![("versions", ""), ("encoding-type", "url"), ("prefix", prefix)];
        let markers = [("key-marker", &*after.0), ("version-id-marker", &*after.1)];
        query.extend(markers.into_iter().filter(|(_, marker)| !marker.is_empty()));
        let Page { items } = self.client.query(&query)?;
        let is_encoded =
            items.iter().any(|item| matches!(item, Item::EncodingType(name) if name == "url"));
        let decode = |key: String| {
            if is_encoded {
                percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into()
            } else {
                key
            }
        };
        let entry = |Version { key, version_id, size }, is_delete_marker| {
            let key = decode(key).strip_prefix(&self.prefix)?.into();
            Some(Entry { key, version_id, length: size, is_delete_marker })
        };
        let (mut entries, mut next, mut is_truncated) = (Vec::new(), Marker::default(), None);
        for item in items {
            match item {
                Item::Version(version) => entries.extend(entry(version, false)),
                Item::DeleteMarker(version) => entries.extend(entry(version, true)),
                Item::IsTruncated(is_so) => is_truncated = Some(is_so),
                Item::NextKeyMarker(key) => next.0 = decode(key),
                Item::NextVersionIdMarker(id) => next.1 = id,
                Item::EncodingType(_) | Item::Other => {}
            }
        }
        match is_truncated {
            Some(false) => Ok((entries, None)),
            Some(true) if next != *after && !next.0.is_empty() => Ok((entries, Some(next))),
            _ => {
                Err(ErrorKind::Outage
                    .because("the service's listing does not say where it goes on"))
            }
        }
    }
}
