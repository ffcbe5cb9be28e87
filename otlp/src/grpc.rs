//! What gRPC adds to HTTP/2 for a call with one message each way.

pub const CONTENT_TYPE: &str = "application/grpc";
pub const ENCODING: &str = "grpc-encoding";
pub const ACCEPT_ENCODING: &str = "grpc-accept-encoding";
pub const STATUS: &str = "grpc-status";
pub const MESSAGE: &str = "grpc-message";
/// A `google.rpc.Status`, in base64.
pub const DETAILS: &str = "grpc-status-details-bin";

pub const OK: u32 = 0;
pub const UNKNOWN: u32 = 2;
pub const INVALID_ARGUMENT: u32 = 3;
pub const DEADLINE_EXCEEDED: u32 = 4;
pub const PERMISSION_DENIED: u32 = 7;
pub const RESOURCE_EXHAUSTED: u32 = 8;
pub const UNIMPLEMENTED: u32 = 12;
pub const INTERNAL: u32 = 13;
pub const UNAVAILABLE: u32 = 14;
pub const UNAUTHENTICATED: u32 = 16;

pub fn code_name(code: u32) -> &'static str {
    let names = "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS \
        PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED \
        INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED";
    names.split(' ').nth(code as usize).unwrap_or("UNKNOWN")
}

pub fn frame(message: &[u8], is_compressed: bool) -> Vec<u8> {
    [&[is_compressed.into()][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The message and whether it is compressed, if the body is exactly one.
pub fn unframe(body: &[u8]) -> Option<(&[u8], bool)> {
    let (&[flag @ (0 | 1), a, b, c, d], message) = body.split_first_chunk()? else { return None };
    (u32::from_be_bytes([a, b, c, d]) as usize == message.len()).then_some((message, flag == 1))
}
