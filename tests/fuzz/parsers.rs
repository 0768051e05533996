// SPDX-License-Identifier: GPL-2.0

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    o2ib_sim::hostile::parsers(bytes);
});
