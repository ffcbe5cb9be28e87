//! Reads pinned objects under the prefixes that the transform's config grants.
//!
//! Time spent waiting for a store does not count against the deadline. The requests of one [`get`]
//! run concurrently, so gather them in [`Transform::prepare`](crate::Transform::prepare).

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What the locators that it covers start with. It ends in `/`.
    pub prefix: String,
    /// Who the host reads as. It is no secret.
    pub reader: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// `s3://BUCKET/KEY`, or `folder://STORE/PATH`.
    pub locator: String,
    /// S3's version id. A file's version is the SHA-256 of its bytes, in lower-case hex.
    pub version: String,
    /// How many of the first bytes to return. The rest only pass through the digest.
    pub keep_bytes: u32,
    /// Whether to find out [`Object::is_superseded`], which can take a second request.
    pub check_latest: bool,
}

/// The bytes are those stored: nothing is inflated or decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    /// If the store gave another version than was asked for, `start` is empty.
    pub is_requested_version: bool,
    /// Its name now leads to another version, or to none.
    pub is_superseded: bool,
    pub size: u64,
    pub sha256: [u8; 32],
    pub start: Vec<u8>,
    pub content_type: Option<String>,
    pub content_encoding: Option<String>,
    /// It is under Object Lock in compliance mode.
    pub is_locked: bool,
    /// Microseconds since the Unix epoch.
    pub retain_until: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No grant covers the locator, or it has an empty, `.` or `..` part.
    NotGranted,
    /// The request names no fixed version, or the path goes through a link.
    Mutable,
    /// The store says that it has no such version.
    Missing,
    TooLarge,
    /// The store pointed elsewhere, and was not followed.
    Redirected,
    /// An outage, a timeout or a refusal. It says nothing about the object.
    Unavailable,
}

pub type Fetched = Result<Object, Failure>;

pub fn grants() -> Vec<Grant> {
    host::grants()
}

/// One answer for each request. One call of the module may ask for 16,384 objects and keep 64 MiB.
pub fn get(requests: Vec<Request>) -> Vec<Fetched> {
    if requests.is_empty() { Vec::new() } else { host::get(requests) }
}

#[cfg(not(target_family = "wasm"))]
pub use host::serve;

#[cfg(target_family = "wasm")]
mod host {
    use super::{Failure, Fetched, Grant, Object, Request};
    use crate::wasm::bindings::sealpipe::module::fetch as wit;

    pub fn grants() -> Vec<Grant> {
        let grant = |wit::Grant { prefix, reader }| Grant { prefix, reader };
        wit::grants().into_iter().map(grant).collect()
    }

    pub fn get(requests: Vec<Request>) -> Vec<Fetched> {
        let request = |Request { locator, version, keep_bytes, check_latest }| wit::Request {
            locator,
            version,
            keep_bytes,
            check_latest,
        };
        let fetched = wit::get(&requests.into_iter().map(request).collect::<Vec<_>>());
        fetched.into_iter().map(|fetched| fetched.map(object).map_err(failure)).collect()
    }

    fn object(object: wit::Object) -> Object {
        Object {
            is_requested_version: object.is_requested_version,
            is_superseded: object.is_superseded,
            size: object.size,
            sha256: object.sha256.try_into().expect("the host returns 32 bytes"),
            start: object.start,
            content_type: object.content_type,
            content_encoding: object.content_encoding,
            is_locked: object.is_locked,
            retain_until: object.retain_until,
        }
    }

    fn failure(failure: wit::Failure) -> Failure {
        match failure {
            wit::Failure::NotGranted => Failure::NotGranted,
            wit::Failure::Mutable => Failure::Mutable,
            wit::Failure::Missing => Failure::Missing,
            wit::Failure::TooLarge => Failure::TooLarge,
            wit::Failure::Redirected => Failure::Redirected,
            wit::Failure::Unavailable => Failure::Unavailable,
        }
    }
}

#[cfg(not(target_family = "wasm"))]
mod host {
    use std::cell::RefCell;

    use super::{Failure, Fetched, Grant, Request};

    type Store = (Grant, Box<dyn Fn(&Request) -> Fetched>);

    thread_local! {
        static STORES: RefCell<Vec<Store>> = RefCell::default();
    }

    /// For unit tests: grants this thread a prefix, and says how its requests are answered.
    pub fn serve(prefix: &str, answer: impl Fn(&Request) -> Fetched + 'static) {
        let grant = Grant { prefix: prefix.into(), reader: "test".into() };
        STORES.with_borrow_mut(|stores| stores.insert(0, (grant, Box::new(answer))));
    }

    pub fn grants() -> Vec<Grant> {
        STORES.with_borrow(|stores| stores.iter().map(|(grant, _)| grant.clone()).collect())
    }

    pub fn get(requests: Vec<Request>) -> Vec<Fetched> {
        let answer = |request: &Request| {
            STORES.with_borrow(|stores| {
                let store =
                    stores.iter().find(|(grant, _)| request.locator.starts_with(&grant.prefix));
                store.map_or(Err(Failure::NotGranted), |(_, answer)| answer(request))
            })
        };
        requests.iter().map(answer).collect()
    }
}
