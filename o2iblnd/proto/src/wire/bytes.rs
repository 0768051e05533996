// SPDX-License-Identifier: GPL-2.0

//! Reading and writing fields in either byte order.

use super::Violation;

/// The byte order in which a sender wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// This machine's.
    Native,
    /// The other one.
    Swapped,
}

impl Order {
    /// The order in which `found` reads as `magic`.
    pub(super) fn of(found: u32, magic: u32) -> Option<Self> {
        if found == magic {
            Some(Self::Native)
        } else {
            (found == magic.swap_bytes()).then_some(Self::Swapped)
        }
    }
}

/// Takes fields from the front of a message.
pub(super) struct Reader<'a> {
    pub(super) rest: &'a [u8],
    pub(super) order: Order,
}

/// Appends fields to a buffer. Once one does not fit, it and all later ones are left out.
pub(super) struct Writer<'a> {
    pub(super) rest: &'a mut [u8],
    pub(super) order: Order,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn verbatim<const N: usize>(&mut self) -> Result<&'a [u8; N], Violation> {
        let (field, rest) = self.rest.split_first_chunk().ok_or(Violation::Truncated)?;
        self.rest = rest;
        Ok(field)
    }

    /// A reader of the next `N` bytes, whose fields then need no checks of their own.
    #[inline(always)]
    pub(super) fn block<const N: usize>(&mut self) -> Result<Self, Violation> {
        Ok(Self {
            rest: self.verbatim::<N>()?,
            order: self.order,
        })
    }
}

impl Writer<'_> {
    #[inline(always)]
    fn take(&mut self, len: usize) -> Option<&mut [u8]> {
        let (place, rest) = core::mem::take(&mut self.rest).split_at_mut_checked(len)?;
        self.rest = rest;
        Some(place)
    }

    #[inline(always)]
    pub(super) fn verbatim(&mut self, field: &[u8]) {
        if let Some(place) = self.take(field.len()) {
            place.copy_from_slice(field);
        }
    }

    /// Appends the bytes that end a message. The sender often leaves them out, to add in place.
    #[inline(always)]
    pub(super) fn rest_of_message(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.verbatim(bytes);
        }
    }

    /// Has `fill` write the next `N` bytes, whose fields then need no checks of their own.
    #[inline(always)]
    pub(super) fn block<const N: usize>(&mut self, fill: impl FnOnce(&mut Writer<'_>)) {
        let order = self.order;
        if let Some(rest) = self.take(N) {
            fill(&mut Writer { rest, order });
        }
    }
}

macro_rules! numbers {
    ($($type:ident)*) => {$(
        impl Reader<'_> {
            #[inline(always)]
            pub(super) fn $type(&mut self) -> Result<$type, Violation> {
                let value = $type::from_ne_bytes(*self.verbatim()?);
                Ok(if self.order == Order::Native { value } else { value.swap_bytes() })
            }
        }

        impl Writer<'_> {
            #[inline(always)]
            pub(super) fn $type(&mut self, value: $type) {
                let value = if self.order == Order::Native { value } else { value.swap_bytes() };
                self.verbatim(&value.to_ne_bytes());
            }
        }
    )*};
}

numbers!(u8 u16 u32 i32 u64);
