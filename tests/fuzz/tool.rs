// SPDX-License-Identifier: GPL-2.0

#![no_main]

#[path = "../../o2iblnd/ctl/tests/hostile/parsers.rs"]
mod hostile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    hostile::parsers(bytes);
});
