//! Hands a test's thread over to libFuzzer, which ends the process.
#![expect(unsafe_code, reason = "libFuzzer is called through its C interface")]

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::{env, fs};

type Check = Box<dyn FnMut(&[u8])>;

thread_local! {
    static CHECK: RefCell<Check> = RefCell::new(Box::new(|_| ()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK.with_borrow_mut(|check| check(bytes)));

unsafe extern "C" {
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *const *const c_char,
        test: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

pub fn run(seeds: &[Vec<u8>], check: Check) {
    let setting = |name| env::var(name).expect("`cargo xtask fuzz` sets it");
    let (corpus, seconds) = (setting("SEALPIPE_FUZZ_CORPUS"), setting("SEALPIPE_FUZZ_SECONDS"));
    fs::create_dir_all(&corpus).unwrap();
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
    }
    let arguments = [
        "fuzz".into(),
        format!("-max_total_time={seconds}"),
        format!("-artifact_prefix={corpus}-"),
        "-timeout=20".into(),
        "-verbosity=0".into(),
        "-print_funcs=0".into(),
        "-print_final_stats=1".into(),
        corpus,
    ];
    let arguments = arguments.map(|argument| CString::new(argument).unwrap());
    let pointers = arguments.each_ref().map(|argument| argument.as_ptr());
    CHECK.set(check);
    // SAFETY: the count fits the list, and both outlive the call.
    unsafe {
        LLVMFuzzerRunDriver(
            &mut (pointers.len() as c_int),
            &mut pointers.as_ptr(),
            LLVMFuzzerTestOneInput,
        )
    };
}
