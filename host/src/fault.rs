//! Why a call into a module failed.

use wasmtime::Trap;

/// No variant can hold text from the module, which may have come from an event.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("the module stopped ({0})")]
    Trap(Trap),
    #[error("the module ran past its deadline")]
    Timeout,
    #[error("the module ran past its memory cap")]
    OutOfMemory,
    #[error("the module {0}")]
    Misuse(&'static str),
    #[error("the module's output is refused: {0}")]
    BadJson(sealpipe_json::Error),
    /// The host's own, so no event is blamed for it.
    #[error("cannot read the state: {0}")]
    Store(String),
}

impl Fault {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Trap(_) => "module_trap",
            Self::Timeout => "module_timeout",
            Self::OutOfMemory => "module_out_of_memory",
            Self::Misuse(_) | Self::BadJson(_) => "module_bad_output",
            Self::Store(_) => "state_unreadable",
        }
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        match (error.downcast_ref::<Self>(), error.downcast_ref::<Trap>()) {
            (Some(fault), _) => fault.clone(),
            (_, Some(Trap::Interrupt)) => Self::Timeout,
            (_, Some(trap)) => Self::Trap(*trap),
            _ => Self::Misuse("broke the calling convention"),
        }
    }
}
