// SPDX-License-Identifier: GPL-2.0

//! An interface's tunables in `lnetctl`. None of this may sleep.

use crate::{Lnd, tunables};
use compat::check;
use core::ffi::{CStr, c_int, c_void};
use core::ptr;
use lnet_sys as sys;
use o2ib_proto::errno::Errno;
use o2ib_proto::tunables::MOST_CONNS_PER_PEER;

const PEER_CREDITS_HIW: c_int = 1;
const CONCURRENT_SENDS: c_int = 2;
const MAP_ON_DEMAND: c_int = 3;
const FMR_POOL_SIZE: c_int = 4;
const FMR_FLUSH_TRIGGER: c_int = 5;
const FMR_CACHE: c_int = 6;
const NTX: c_int = 7;
const CONNS_PER_PEER: c_int = 8;
const TIMEOUT: c_int = 9;
const TOS: c_int = 10;

/// An `ln_key_list` with its flexible array, which is indexed by attribute.
#[repr(C)]
struct Keys {
    last: u16,
    list: [sys::ln_key_props; TOS as usize + 1],
}

// SAFETY: It is constant, and so are the names that it points to.
unsafe impl Sync for Keys {}

const _: () =
    assert!(core::mem::offset_of!(Keys, list) == core::mem::offset_of!(sys::ln_key_list, lkl_list));

const fn key(name: &'static CStr, kind: u32) -> sys::ln_key_props {
    sys::ln_key_props {
        lkp_value: name.as_ptr().cast_mut(),
        lkp_key_format: 0,
        lkp_data_type: kind as u16,
    }
}

static KEYS: Keys = Keys {
    last: TOS as u16,
    list: [
        sys::ln_key_props {
            lkp_value: ptr::null_mut(),
            ..key(c"", 0)
        },
        key(c"peercredits_hiw", sys::NLA_U32),
        key(c"concurrent_sends", sys::NLA_U32),
        key(c"map_on_demand", sys::NLA_FLAG),
        key(c"fmr_pool_size", sys::NLA_U32),
        key(c"fmr_flush_trigger", sys::NLA_U32),
        key(c"fmr_cache", sys::NLA_U32),
        key(c"ntx", sys::NLA_U16),
        key(c"conns_per_peer", sys::NLA_U16),
        key(c"timeout", sys::NLA_U32),
        key(c"tos", sys::NLA_S16),
    ],
};

pub(crate) const fn keys() -> *const sys::ln_key_list {
    ptr::from_ref(&KEYS).cast()
}

/// # Safety
///
/// Only LNet may call it, as `lnd_nl_get`.
pub(crate) unsafe extern "C" fn get<L: Lnd>(
    command: c_int,
    reply: *mut sys::sk_buff,
    section: c_int,
    ni: *mut c_void,
    #[cfg(have_lnd_nl_get_backup)] for_backup: bool,
) -> c_int {
    #[cfg(not(have_lnd_nl_get_backup))]
    let for_backup = false;
    if command as u32 != sys::LNET_CMD_NETS
        || section as u32 != sys::LNET_NET_LOCAL_NI_ATTR_LND_TUNABLES
    {
        return Errno::EOPNOTSUPP.code();
    }
    // SAFETY: For this section LNet passes a valid NI.
    let values = unsafe { tunables::read(&raw const (*ni.cast::<sys::lnet_ni>()).ni_lnd_tunables) };
    let attributes: [(c_int, &[u8]); 10] = [
        (PEER_CREDITS_HIW, &values.peer_credits_hiw.to_ne_bytes()),
        (MAP_ON_DEMAND, &[]),
        (CONCURRENT_SENDS, &values.concurrent_sends.to_ne_bytes()),
        (FMR_POOL_SIZE, &values.fmr_pool_size.to_ne_bytes()),
        (FMR_FLUSH_TRIGGER, &values.fmr_flush_trigger.to_ne_bytes()),
        (FMR_CACHE, &values.fmr_cache.to_ne_bytes()),
        (NTX, &values.ntx.to_ne_bytes()),
        (CONNS_PER_PEER, &values.conns_per_peer.to_ne_bytes()),
        (TIMEOUT, &L::timeout().to_ne_bytes()),
        (TOS, &values.tos.to_ne_bytes()),
    ];
    let put = |&(attribute, value): &(c_int, &[u8])| {
        // SAFETY: LNet passes a buffer to append to, and `value` is readable.
        check(unsafe {
            sys::nla_put(
                reply,
                attribute,
                value.len() as c_int,
                value.as_ptr().cast(),
            )
        })
    };
    // The timeout is the module's, so it has no place in a file to be imported.
    let mut wanted = attributes
        .iter()
        .filter(|(id, _)| !for_backup || *id != TIMEOUT);
    wanted.try_for_each(put).map_or_else(Errno::code, |()| 0)
}

/// The module's value of an attribute.
fn default<L: Lnd>(attribute: c_int) -> i64 {
    let module = L::parameters().interface;
    match attribute {
        PEER_CREDITS_HIW => module.peer_credits_hiw.into(),
        CONCURRENT_SENDS => module.concurrent_sends.into(),
        FMR_POOL_SIZE => module.fmr_pool_size.into(),
        FMR_FLUSH_TRIGGER => module.fmr_flush_trigger.into(),
        FMR_CACHE => module.fmr_cache.into(),
        NTX => module.ntx.into(),
        CONNS_PER_PEER => module.conns_per_peer.into(),
        TOS => module.tos.into(),
        _ => 0,
    }
}

/// With no value, as Lustre 2.16 first calls it, it sets the default.
///
/// # Safety
///
/// Only LNet may call it, as `lnd_nl_set`.
pub(crate) unsafe extern "C" fn set<L: Lnd>(
    command: c_int,
    value: *mut sys::nlattr,
    attribute: c_int,
    stored: *mut c_void,
) -> c_int {
    if command as u32 != sys::LNET_CMD_NETS {
        return Errno::EOPNOTSUPP.code();
    }
    // SAFETY: LNet passes an attribute or null, and the tunables to change. Their member is made
    // of plain numbers.
    unsafe {
        let value = if value.is_null() {
            default::<L>(attribute)
        } else if sys::nla_type(value) as u32 == sys::LN_SCALAR_ATTR_INT_VALUE
            && sys::nla_len(value) >= 8
        {
            sys::nla_get_s64(value)
        } else {
            return Errno::EINVAL.code();
        };
        let stored = &raw mut (*stored.cast::<sys::lnet_lnd_tunables>())
            .lnd_tun_u
            .lnd_o2ib;
        match attribute {
            PEER_CREDITS_HIW => (*stored).lnd_peercredits_hiw = value as u32,
            CONCURRENT_SENDS => (*stored).lnd_concurrent_sends = value as u32,
            FMR_POOL_SIZE => (*stored).lnd_fmr_pool_size = value as u32,
            FMR_FLUSH_TRIGGER => (*stored).lnd_fmr_flush_trigger = value as u32,
            FMR_CACHE => (*stored).lnd_fmr_cache = value as u32,
            NTX => (*stored).lnd_ntx = value as u16,
            CONNS_PER_PEER if (0..=MOST_CONNS_PER_PEER.into()).contains(&value) => {
                (*stored).lnd_conns_per_peer = value as u16;
            }
            TOS if (-1..=u8::MAX.into()).contains(&value) => (*stored).lnd_tos = value as i16,
            // The lnetctl of Lustre 2.16 writes -1 without a sign.
            TOS if value == i64::from(u32::MAX) => (*stored).lnd_tos = -1,
            CONNS_PER_PEER | TOS => return Errno::ERANGE.code(),
            _ => {}
        }
    }
    0
}
