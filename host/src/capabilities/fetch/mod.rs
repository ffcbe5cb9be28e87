//! Reads objects for a guest, many at once.
//!
//! - Nothing outside a granted prefix is asked for, and nothing is ever written.
//! - The time spent waiting is given back to the call's deadline, so a slow store faults no module.
//! - A store that keeps failing is left alone for the rest of the call, which bounds that time.

mod store;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use wasmtime::UpdateDeadline;
use wasmtime::component::{HasSelf, Linker};

pub use self::store::{GrantedStore, StoreTable};
use crate::bindings::sealpipe::module::fetch as wit;
use crate::fault::Fault;
use crate::instance::Guest;
use crate::runtime::TICK;

const CONCURRENCY: usize = 16;
const MAX_OBJECTS_PER_CALL: usize = 16_384;
const MAX_KEPT_BYTES_PER_CALL: u64 = 64 << 20;

type Fetched = Result<wit::Object, wit::Failure>;

/// Made anew for each call.
pub struct Fetch {
    stores: Arc<[GrantedStore]>,
    /// For each store.
    outages: Vec<AtomicUsize>,
    objects: usize,
    kept_bytes: u64,
    /// When the call began, and how much of the time since was spent waiting for stores.
    began: Instant,
    waited: Duration,
}

impl Fetch {
    pub fn new(stores: Arc<[GrantedStore]>) -> Self {
        let outages = stores.iter().map(|_| AtomicUsize::new(0)).collect();
        let (began, waited) = (Instant::now(), Duration::ZERO);
        Self { stores, outages, objects: 0, kept_bytes: 0, began, waited }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.stores.clone());
    }

    /// The deadline has passed. A call that waited gets what is left of its own running time.
    pub fn extend_deadline(&self, timeout: Duration, waited_for_state: Duration) -> UpdateDeadline {
        let waited = self.waited + waited_for_state;
        match (timeout + waited).checked_sub(self.began.elapsed()) {
            Some(left) if !waited.is_zero() => {
                UpdateDeadline::Continue(left.div_duration_f64(TICK) as u64 + 1)
            }
            _ => UpdateDeadline::Interrupt,
        }
    }

    fn one(&self, request: &wit::Request) -> Fetched {
        let covering = self.stores.iter().zip(&self.outages).filter_map(|(store, outages)| {
            Some((store, outages, store.prefix_of(&request.locator)?))
        });
        let (store, outages, prefix) =
            covering.max_by_key(|(.., prefix)| prefix.len()).ok_or(wit::Failure::NotGranted)?;
        if outages.load(Relaxed) >= CONCURRENCY {
            return Err(wit::Failure::Unavailable);
        }
        store.fetch(prefix, request, || _ = outages.fetch_add(1, Relaxed))
    }
}

impl wit::Host for Fetch {
    fn grants(&mut self) -> wasmtime::Result<Vec<wit::Grant>> {
        Ok(self.stores.iter().flat_map(GrantedStore::grants).collect())
    }

    fn get(&mut self, requests: Vec<wit::Request>) -> wasmtime::Result<Vec<Fetched>> {
        // An empty request counts too, or a loop of them would never meet its deadline.
        self.objects += requests.len().max(1);
        self.kept_bytes +=
            requests.iter().map(|request| u64::from(request.keep_bytes)).sum::<u64>();
        if self.objects > MAX_OBJECTS_PER_CALL || self.kept_bytes > MAX_KEPT_BYTES_PER_CALL {
            return Err(Fault::Misuse("asked to fetch too much in one call").into());
        }
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        let answers: Vec<_> = requests.iter().map(|_| OnceLock::new()).collect();
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for index in indices.take_while(|&index| index < requests.len()) {
                answers[index].get_or_init(|| self.one(&requests[index]));
            }
        };
        thread::scope(|scope| {
            for _ in 1..requests.len().min(CONCURRENCY) {
                // If no thread can be had, this one does the work.
                let _ = thread::Builder::new().name("fetch".into()).spawn_scoped(scope, work);
            }
            work();
        });
        self.waited += start.elapsed();
        Ok(answers.into_iter().map(|answer| answer.into_inner().expect("each was taken")).collect())
    }
}

pub fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wit::add_to_linker::<_, HasSelf<Fetch>>(linker, |guest| &mut guest.fetch)
}
