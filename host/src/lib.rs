//! Runs verified modules in wasmtime. It knows the contract in `sdk/wit`, and nothing of any one module.

mod cache;
mod capabilities;
mod ed25519;
mod fault;
mod grants;
mod instance;
mod outcome;
mod runtime;
mod transform;

pub use capabilities::fetch::{GrantedStore, StoreTable};
pub use capabilities::receipts::ReceiptKey;
pub use grants::{GrantedFile, GrantedKey, Grants};
pub use runtime::Runtime;
pub use transform::{Session, WasmTransform};

mod bindings {
    wasmtime::component::bindgen!({
        path: "../sdk/wit",
        world: "module",
        imports: { default: trappable },
        ownership: Borrowing { duplicate_if_necessary: false },
    });
}
