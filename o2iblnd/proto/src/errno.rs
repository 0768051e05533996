// SPDX-License-Identifier: GPL-2.0

//! Linux error numbers, as LNet and the wire carry them.

use core::fmt;

/// A negative Linux error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(i32);

macro_rules! errnos {
    ($($name:ident = $number:literal, $text:literal;)*) => {
        impl Errno {
            $(#[doc = $text] pub const $name: Self = Self(-$number);)*
        }

        impl fmt::Display for Errno {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str($text),)*
                    Self(code) => write!(f, "error {code}"),
                }
            }
        }
    };
}

errnos! {
    ENOENT = 2, "not found";
    EIO = 5, "I/O error";
    ENOMEM = 12, "out of memory";
    ENODEV = 19, "no such device";
    EINVAL = 22, "invalid argument";
    ENOSPC = 28, "no room";
    ERANGE = 34, "out of range";
    ENODATA = 61, "no data";
    EPROTO = 71, "protocol error";
    EMSGSIZE = 90, "message too long";
    EOPNOTSUPP = 95, "not supported";
    EAFNOSUPPORT = 97, "address family not supported";
    EADDRINUSE = 98, "address in use";
    EADDRNOTAVAIL = 99, "address not available";
    ENETDOWN = 100, "network is down";
    ENETUNREACH = 101, "network is unreachable";
    ECONNABORTED = 103, "connection aborted";
    ECONNRESET = 104, "connection reset";
    ENOTCONN = 107, "not connected";
    ESHUTDOWN = 108, "shutting down";
    ETIMEDOUT = 110, "timed out";
    ECONNREFUSED = 111, "connection refused";
    EHOSTUNREACH = 113, "host is unreachable";
    ESTALE = 116, "out of date";
}

impl Errno {
    /// Takes a failure's code. One that is no error number, as a peer may send, becomes `EIO`.
    pub const fn new(code: i32) -> Self {
        match code {
            -4095..=-1 => Self(code),
            _ => Self::EIO,
        }
    }

    /// Splits a C status into a count or an error.
    pub fn check(status: i32) -> Result<u32, Self> {
        u32::try_from(status).map_err(|_| Self::new(status))
    }

    /// The negative number.
    pub const fn code(self) -> i32 {
        self.0
    }
}
