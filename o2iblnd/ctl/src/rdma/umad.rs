// SPDX-License-Identifier: GPL-2.0
//! Management datagrams to the subnet administrator, through libibumad.

use super::{string, verbs};
use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use o2ib_proto::paths::{Gid, Record};
use std::ffi::{CString, c_char, c_int, c_long, c_uint};
use std::{io, mem, ptr, slice, sync::LazyLock};

const SA_CLASS: c_int = 3;
const SA_VERSION: c_int = 2;
const RMPP_VERSION: u8 = 1;
const GENERAL_QP: c_int = 1;
const GENERAL_QKEY: c_int = 0x8001_0000_u32 as c_int;
const SA_WELL_KNOWN_GUID: u64 = 0x0200_0000_0000_0002;
const DEFAULT_PKEY: u16 = 0xffff;
const ACTIVE: c_uint = 4;
const TIMEOUT_MS: c_int = 5000;
const RETRIES: c_int = 2;

/// `umad_port_t`.
#[repr(C)]
struct RawPort {
    device: [c_char; 20],
    number: c_int,
    _lid_and_lmc: [c_uint; 2],
    sm_lid: c_uint,
    sm_sl: c_uint,
    state: c_uint,
    _physical_state_rate_and_capabilities: [c_uint; 3],
    gid: [u64; 2],
    pkey_count: c_uint,
    pkeys: *const u16,
    link_layer: [c_char; 20],
}

/// `ib_mad_addr_t`. `umad_set_grh` reads only the GRH's fields, which are zero but for `gid`.
#[derive(Default)]
#[repr(C, align(8))]
struct RawAddress {
    _local_route_and_grh_fields: [u8; 16],
    gid: [u8; 16],
    _flow_label_and_pkey_index: [u8; 12],
}

/// A datagram, behind a header that must be aligned.
type Buffer = *mut u64;

macro_rules! calls {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        struct Calls {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: Library,
        }

        // SAFETY: Loading the library starts nothing, and these are the types in `umad.h`.
        static CALLS: LazyLock<Option<Calls>> = LazyLock::new(|| unsafe {
            let library = Library::new("libibumad.so.3").ok()?;
            Some(Calls {
                $($name: *library.get(stringify!($name).as_bytes()).ok()?,)*
                _library: library,
            })
        });
    };
}

calls! {
    umad_get_port(*const c_char, c_int, *mut RawPort) -> c_int;
    umad_release_port(*mut RawPort) -> c_int;
    umad_open_port(*const c_char, c_int) -> c_int;
    umad_close_port(c_int) -> c_int;
    umad_register(c_int, c_int, c_int, u8, *mut c_long) -> c_int;
    umad_size() -> usize;
    umad_set_addr(Buffer, c_int, c_int, c_int, c_int) -> c_int;
    umad_set_grh(Buffer, *const RawAddress) -> c_int;
    umad_set_pkey(Buffer, c_int) -> c_int;
    umad_send(c_int, c_int, Buffer, c_int, c_int, c_int) -> c_int;
    umad_recv(c_int, Buffer, *mut c_int, c_int) -> c_int;
    umad_status(Buffer) -> c_int;
}

fn check(status: c_int) -> io::Result<c_int> {
    match status {
        0.. => Ok(status),
        _ => Err(io::Error::from_raw_os_error(-status)),
    }
}

/// An active InfiniBand port.
pub struct ManagedPort {
    calls: &'static Calls,
    pub device: String,
    pub number: u8,
    pub gid: Gid,
    /// Its whole table, with zeros where that is empty.
    pub pkeys: Vec<u16>,
    sm_lid: c_int,
    sm_sl: c_int,
}

impl ManagedPort {
    /// The library chooses what is not given.
    pub fn find(device: Option<&str>, number: Option<u8>) -> Result<Self> {
        let calls = CALLS.as_ref().context("libibumad is not installed")?;
        let name = device.map(CString::new).transpose()?;
        let name = name.as_deref().map_or(ptr::null(), |name| name.as_ptr());
        // SAFETY: The structure has only numbers and a pointer. Once it is filled in, its texts
        // are C strings, and it has as many keys as it says until it is released.
        let (this, layer, state) = unsafe {
            let mut raw: RawPort = mem::zeroed();
            let status = (calls.umad_get_port)(name, number.unwrap_or(0).into(), &mut raw);
            ensure!(
                status == 0,
                "there is no such InfiniBand port; see 'o2ibctl devices'"
            );
            let this = Self {
                calls,
                device: string(raw.device.as_ptr()),
                number: raw.number as u8,
                gid: mem::transmute::<[u64; 2], [u8; 16]>(raw.gid).into(),
                pkeys: match raw.pkeys.is_null() {
                    true => Vec::new(),
                    false => slice::from_raw_parts(raw.pkeys, raw.pkey_count as usize).into(),
                },
                sm_lid: raw.sm_lid as c_int,
                sm_sl: raw.sm_sl as c_int,
            };
            let found = (this, string(raw.link_layer.as_ptr()), raw.state);
            (calls.umad_release_port)(&mut raw);
            found
        };
        ensure!(
            layer != "Ethernet",
            "{this} is Ethernet, and only InfiniBand has path records"
        );
        ensure!(
            state == ACTIVE,
            "{this} is not active; check the link and the subnet manager"
        );
        Ok(this)
    }

    /// The SA's global address, if the port rejects datagrams without a GRH.
    fn get_sa_address(&self) -> Option<RawAddress> {
        let subnet_prefix = self.gid.to_bits() & !u128::from(u64::MAX);
        verbs::is_grh_required(&self.device, self.number).then(|| RawAddress {
            gid: (subnet_prefix | u128::from(SA_WELL_KNOWN_GUID)).to_be_bytes(),
            ..RawAddress::default()
        })
    }
}

impl std::fmt::Display for ManagedPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} port {}", self.device, self.number)
    }
}

/// # Invariants
///
/// `file` is open.
pub struct SaChannel<'a> {
    port: &'a ManagedPort,
    file: c_int,
    agent: c_int,
}

impl<'a> SaChannel<'a> {
    pub fn open(port: &'a ManagedPort) -> Result<Self> {
        let (calls, name) = (port.calls, CString::new(&*port.device)?);
        // SAFETY: The name is a C string.
        let file = check(unsafe { (calls.umad_open_port)(name.as_ptr(), port.number.into()) });
        let Ok(file) = file else {
            bail!(
                "cannot ask the subnet administrator at {port}; that needs root, and the module ib_umad"
            );
        };
        let mut this = Self {
            port,
            file,
            agent: 0,
        };
        // SAFETY: The file is open, and a client has no methods to list.
        let agent = unsafe {
            (calls.umad_register)(file, SA_CLASS, SA_VERSION, RMPP_VERSION, ptr::null_mut())
        };
        this.agent = check(agent).context("cannot register for the SA's answers")?;
        Ok(this)
    }

    /// Sends one datagram and returns the answer, which the kernel has put together.
    pub fn ask(&self, request: &[u8; 256]) -> io::Result<Vec<u8>> {
        let Self { port, file, agent } = *self;
        let is_default = |&pkey: &u16| pkey | Record::FULL_MEMBER == DEFAULT_PKEY;
        let pkey_index = port.pkeys.iter().position(is_default).unwrap_or(0) as c_int;
        let (calls, mut len) = (port.calls, request.len() as c_int);
        // SAFETY: The file is open. Each call's buffer has the header and `len` further bytes,
        // and after a receive `len` of them are filled.
        unsafe {
            let header = (calls.umad_size)();
            let room = |len: c_int| vec![0_u64; (header + len as usize).div_ceil(8)];
            let body = |buffer: Buffer| buffer.cast::<u8>().add(header);
            let mut buffer = room(len);
            let at = buffer.as_mut_ptr();
            ptr::copy_nonoverlapping(request.as_ptr(), body(at), request.len());
            (calls.umad_set_addr)(at, port.sm_lid, GENERAL_QP, port.sm_sl, GENERAL_QKEY);
            if let Some(address) = port.get_sa_address() {
                (calls.umad_set_grh)(at, &address);
            }
            (calls.umad_set_pkey)(at, pkey_index);
            check((calls.umad_send)(file, agent, at, len, TIMEOUT_MS, RETRIES))?;
            loop {
                let at = buffer.as_mut_ptr();
                match (calls.umad_recv)(file, at, &mut len, TIMEOUT_MS * (RETRIES + 2)) {
                    status if status == -libc::ENOSPC => buffer = room(len),
                    status => {
                        check(status)?;
                        check(-(calls.umad_status)(at))?;
                        return Ok(slice::from_raw_parts(body(at), len as usize).into());
                    }
                }
            }
        }
    }
}

impl Drop for SaChannel<'_> {
    fn drop(&mut self) {
        // SAFETY: The file is open. Its agent goes with it.
        unsafe { (self.port.calls.umad_close_port)(self.file) };
    }
}
