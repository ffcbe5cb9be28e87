//! The one way in which sealpipe shows that nothing is missing: a signed [`Population`] says which ids
//! there should be, a [`Ledger`] ticks them off against what was delivered or evaluated, and a
//! [`Reconciliation`] accounts for each one.

mod ledger;
mod lifecycles;
mod lines;
mod population;
pub mod probe;
mod reconciliation;

pub use ledger::Ledger;
pub use population::{Member, Population};
pub use reconciliation::{Discrepancy, Fate, Reconciliation, Status};

#[cfg(test)]
mod tests;
