//! Write a sealpipe module as one config struct and one small trait impl.
//!
//! ```
//! use sealpipe_sdk::{Event, Reason, Transform, Verdict, testkit};
//!
//! #[derive(serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct Require {
//!     field: String,
//! }
//!
//! impl Transform for Require {
//!     fn apply(&mut self, event: &mut Event<'_>) -> Verdict {
//!         match event.root().get(&self.field) {
//!             Some(_) => Verdict::Keep,
//!             None => Verdict::Reject(Reason::new("missing_field", format!("`{}` is missing", self.field))),
//!         }
//!     }
//! }
//!
//! sealpipe_sdk::export!(Require);
//!
//! let mut module = testkit::module::<Require>(r#"{"field": "id"}"#);
//! assert_eq!(module.apply(r#"{"id":1}"#).verdict, Verdict::Keep);
//! ```

mod capabilities;
mod event;
mod setup;
#[cfg(not(target_family = "wasm"))]
pub mod testkit;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod wasm;

pub use capabilities::{clock, digest, fetch, hmac, receipts, search, signatures, state};
pub use event::{Effects, Event, Reason, Verdict};
pub use sealpipe_json as json;
pub use setup::{ConfigError, Configure, File, Setup};

/// Judges events one at a time. The host runs several instances and may replace one at any moment,
/// so `&mut self` is for caches and scratch space, never for anything that changes a verdict.
pub trait Transform: Configure {
    fn apply(&mut self, event: &mut Event<'_>) -> Verdict;

    /// Sees a whole batch before `apply` sees its events. Batch-shaped capabilities are called here.
    fn prepare(&mut self, _batch: json::Documents<'_>) {}

    /// A timer set through [`state::set_timer`] is due, or the input has ended for good.
    fn fire(&mut self, _timer: &[u8], _effects: &mut Effects) {}

    /// The named outputs that it may [`emit`](Event::emit) on.
    fn outputs(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Makes a [`Transform`] the module that this crate builds.
#[macro_export]
macro_rules! export {
    ($transform:ty) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Exported = $crate::wasm::Module<$transform>;
    $crate::wasm::bindings::export!(Exported with_types_in $crate::wasm::bindings);
        };
        #[cfg(not(target_family = "wasm"))]
        const _: fn(&mut $transform, &mut $crate::Event<'_>) -> $crate::Verdict =
            $crate::Transform::apply;
    };
}
