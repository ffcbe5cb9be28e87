//! What the stores gave during one call. An object is fetched once a call, and never remembered longer.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use sealpipe_detector::gather;
use sealpipe_sdk::fetch::{self, Fetched, Grant, Request};

/// S3 allows keys of 1,024 bytes, and version ids as long.
pub const MAX_REFERENCE_BYTES: usize = 2200;

pub struct Stores {
    grants: Vec<Grant>,
    fetched: RefCell<BTreeMap<Request, Fetched>>,
}

impl Stores {
    pub fn new() -> Self {
        Self { grants: fetch::grants(), fetched: RefCell::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.grants.is_empty()
    }

    /// The narrowest that covers a locator.
    pub fn grant(&self, locator: &str) -> Option<&Grant> {
        let covering = self.grants.iter().filter(|grant| locator.starts_with(&grant.prefix));
        covering.max_by_key(|grant| grant.prefix.len())
    }

    pub fn forget(&mut self) {
        self.fetched.get_mut().clear();
    }

    /// Fetches, all at once, those that it does not have yet.
    pub fn prefetch(&self, requests: impl IntoIterator<Item = Request>) {
        let mut fetched = self.fetched.borrow_mut();
        let new: BTreeSet<_> =
            gather(requests.into_iter().filter(|request| !fetched.contains_key(request)));
        let answers = fetch::get(new.iter().cloned().collect());
        fetched.extend(new.into_iter().zip(answers));
    }

    pub fn get(&self, request: Request) -> Fetched {
        self.prefetch([request.clone()]);
        self.fetched.borrow()[&request].clone()
    }
}
