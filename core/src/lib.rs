//! What every part of sealpipe shares: batches, acknowledgements and the component traits.

mod ack;
mod component;
pub mod disk;
pub mod durable;
mod events;
mod keys;
mod limits;
pub mod metrics;
mod options;
mod outage;
mod outlet;
pub mod own_output;
mod progress;
mod provenance;
pub mod queue;
mod recipient;
mod reject;
mod reject_record;
mod reply;
mod round;
mod spares;

pub use ack::{Ack, Outcome, Receipt};
pub use component::{
    BuildContext, Component, Context, Decode, Factory, Outputs, Sink, SinkConfig, Source,
    SourceConfig, Stalled, Transform,
};
pub use events::{Batch, Events, Origin};
pub use keys::{HmacKey, KeyStore};
pub use limits::{ByteSize, Limits};
pub use options::{OptionError, nearest, parse_options, refuse_tilde};
pub use outage::Outage;
pub use outlet::{Job, Outlet};
pub use progress::{Progress, now_millis};
pub use provenance::{ModuleStamp, Provenance, Revision};
pub use recipient::Recipient;
pub use reject::{Original, Reject, RejectKeys, RejectSealer, Spill, Spilled};
pub use reject_record::{Kept, Place, RejectRecord};
pub use reply::{Records, Reply};
pub use round::{Round, Rounds};
pub use spares::Spares;
