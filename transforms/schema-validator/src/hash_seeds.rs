//! Seeds for the hash tables of `jsonschema`, which asks `getrandom` for them.
//!
//! They may be fixed, because no table is filled with an event's text: the keys are a schema's names
//! and the places of nodes, and `uniqueItems` is decided by sorting.

#[expect(unsafe_code, reason = "`getrandom` takes a backend only as this symbol")]
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(
    seeds: *mut u8,
    length: usize,
) -> Result<(), getrandom::Error> {
    for at in 0..length {
        let byte = ((at as u32 + 1).wrapping_mul(0x9e37_79b9) >> 24) as u8;
        // SAFETY: `getrandom` passes a buffer that is writable for `length` bytes.
        unsafe { seeds.add(at).write(byte) };
    }
    Ok(())
}
