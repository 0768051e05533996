// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, which `params.c` declares.

use core::ffi::CStr;
use o2ib_proto::tunables::{Adjustment, NetworkTunables, Parameters, Tunables};

macro_rules! param {
    ($name:ident) => {
        // SAFETY: The field is an aligned word of a static; sysfs replaces it whole or not at all.
        unsafe { core::ptr::addr_of!(compat_sys::ko2iblnd_params.$name).read_volatile() }
    };
}

/// The parameters that are fixed when the module loads.
pub fn fixed() -> Parameters {
    // The casts wrap as the C driver's assignments do, so that LNet shows the same values.
    Parameters {
        service: param!(service),
        ib_mtu: param!(ib_mtu),
        nscheds: param!(nscheds),
        tos: param!(tos),
        network: NetworkTunables {
            peer_timeout: param!(peer_timeout),
            peer_credits: param!(peer_credits),
            peer_buffer_credits: param!(peer_buffer_credits),
            credits: param!(credits),
        },
        interface: Tunables {
            peer_credits_hiw: param!(peer_credits_hiw) as u32,
            map_on_demand: param!(map_on_demand) as u32,
            concurrent_sends: param!(concurrent_sends) as u32,
            fmr_pool_size: param!(fmr_pool_size) as u32,
            fmr_flush_trigger: param!(fmr_flush_trigger) as u32,
            fmr_cache: param!(fmr_cache) as u32,
            conns_per_peer: param!(conns_per_peer) as u16,
            ntx: param!(ntx) as u16,
            tos: param!(tos) as i16,
        },
    }
}

/// `ipif_name`.
pub fn default_interface() -> &'static [u8] {
    let name = param!(ipif_name);
    // SAFETY: It is a C string, and read-only from the end of loading until after unloading.
    unsafe { CStr::from_ptr(name) }.to_bytes()
}

/// Whether `dev_failover` is set.
pub fn failover() -> bool {
    param!(dev_failover) != 0
}

/// `path_cache`, which only a build with that option has.
pub fn path_cache() -> bool {
    param!(path_cache) != 0
}

/// `enable_siw`.
pub fn enable_siw() -> bool {
    param!(enable_siw) != 0
}

/// `cksum`.
#[inline]
pub fn checksum() -> bool {
    param!(cksum) != 0
}

/// The newest version of the wire extensions that `extensions` allows.
pub fn extensions() -> u8 {
    match param!(extensions) {
        0 => 0,
        _ => o2ib_proto::handshake::EXTENSIONS,
    }
}

/// `timeout`, if it is set, in seconds.
#[inline]
pub fn timeout() -> Option<u32> {
    positive(param!(timeout))
}

/// `keepalive`, if it is on, in seconds.
pub fn keepalive() -> Option<u32> {
    positive(param!(keepalive))
}

/// `max_handshakes`.
pub fn max_handshakes() -> u32 {
    positive(param!(max_handshakes)).unwrap_or(u32::MAX)
}

/// `require_privileged_port`.
pub fn require_privileged_port() -> bool {
    param!(require_privileged_port) != 0
}

/// `use_privileged_port`.
pub fn use_privileged_port() -> bool {
    param!(use_privileged_port) != 0
}

/// What is changed of the retry counts.
pub fn adjustments() -> [Option<Adjustment>; 2] {
    let ([retries, rnr_retries], reason) = (retry_counts(), "it must be 0 to 7");
    [
        Adjustment::new("retry_count", param!(retry_count), retries, reason),
        Adjustment::new(
            "rnr_retry_count",
            param!(rnr_retry_count),
            rnr_retries,
            reason,
        ),
    ]
}

/// `retry_count` and `rnr_retry_count`, within the three bits that the CM has for each.
pub(crate) fn retry_counts() -> [u8; 2] {
    [param!(retry_count), param!(rnr_retry_count)].map(|count| count.clamp(0, 7) as u8)
}

#[inline]
fn positive(value: i32) -> Option<u32> {
    (value > 0).then_some(value.unsigned_abs())
}
