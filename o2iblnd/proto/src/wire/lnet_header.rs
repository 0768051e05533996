// SPDX-License-Identifier: GPL-2.0

//! LNet's own header, which the driver carries and mostly does not read.

use super::{MAX_PAYLOAD, Violation};
use crate::nid::Nid;

/// The kinds of LNet message.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LnetType {
    Ack,
    Put,
    Get,
    Reply,
}

const SOURCE_OFFSET: usize = 8;
const TYPE_OFFSET: usize = 24;
const MATCH_BITS_OFFSET: usize = 48;
const PORTAL_OFFSET: usize = 64;
/// LNet has 64 portals, so it never sends this one.
const LOCAL_COPY_PORTAL: [u8; 4] = [0xff; 4];

pub(crate) const ANY_TYPE: &[LnetType] =
    &[LnetType::Ack, LnetType::Put, LnetType::Get, LnetType::Reply];

/// An LNet header in its wire form, which has the same byte order on every machine.
pub type LnetHeader = [u8; 72];

/// The length of the payload that goes with a header.
#[inline]
pub fn payload_len(header: &LnetHeader) -> u32 {
    u32::from_le_bytes([header[28], header[29], header[30], header[31]])
}

#[inline(always)]
fn get_type_code(header: &LnetHeader) -> u32 {
    u32::from_le_bytes([header[24], header[25], header[26], header[27]])
}

/// Checks that a request's type is one of `allowed` and that its source is not the loopback NID.
/// Any other source is valid: a router may forward between two nodes of the same network.
#[inline(always)]
pub(crate) fn check_request(header: &LnetHeader, allowed: &[LnetType]) -> Result<(), Violation> {
    let code = get_type_code(header);
    let source = header.get(SOURCE_OFFSET..).and_then(<[u8]>::first_chunk);
    let source = Nid::from_bits(source.map_or(0, |&bytes| u64::from_le_bytes(bytes)));
    if !allowed.iter().any(|&kind| kind as u32 == code) {
        Err(Violation::LnetType(code))
    } else if source.is_loopback() {
        Err(Violation::Source(source))
    } else {
        Ok(())
    }
}

/// Checks the type and the payload length of a header, as `lnet_parse` does.
#[inline(always)]
pub(super) fn check(header: &LnetHeader) -> Result<&LnetHeader, Violation> {
    let code = get_type_code(header);
    let kind = ANY_TYPE.iter().find(|&&kind| kind as u32 == code);
    let limit = match kind.ok_or(Violation::LnetType(code))? {
        LnetType::Ack | LnetType::Get => 0,
        LnetType::Put | LnetType::Reply => MAX_PAYLOAD,
    };
    match payload_len(header) {
        len if len > limit => Err(Violation::PayloadLength(len)),
        _ => Ok(header),
    }
}

/// The header of a PUT by which the interface `nid` copies `len` bytes to itself. It never leaves
/// the node. `copy_id` names the sink.
pub fn encode_local_copy(nid: Nid, len: u32, copy_id: u64) -> LnetHeader {
    let (mut header, nid) = ([0; size_of::<LnetHeader>()], nid.to_bits().to_le_bytes());
    let type_and_len = [LnetType::Put as u32, len].map(u32::to_le_bytes);
    for (offset, field) in [
        (0, [nid, nid].as_flattened()),
        (TYPE_OFFSET, type_and_len.as_flattened()),
        (MATCH_BITS_OFFSET, &copy_id.to_le_bytes()),
        (PORTAL_OFFSET, &LOCAL_COPY_PORTAL),
    ] {
        header
            .iter_mut()
            .skip(offset)
            .zip(field)
            .for_each(|(to, from)| *to = *from);
    }
    header
}

/// The `copy_id` of a header from [`encode_local_copy`].
pub fn parse_local_copy(header: &LnetHeader) -> Option<u64> {
    let copy_id = u64::from_le_bytes(*header.get(MATCH_BITS_OFFSET..)?.first_chunk()?);
    let has_portal = header.get(PORTAL_OFFSET..)?.starts_with(&LOCAL_COPY_PORTAL);
    (has_portal && get_type_code(header) == LnetType::Put as u32).then_some(copy_id)
}
