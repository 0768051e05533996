// SPDX-License-Identifier: GPL-2.0

//! InfiniBand paths that are known beforehand, so that a dial need not ask the subnet
//! administrator (SA).

mod cache;
mod load;
mod record;
mod route;

pub use cache::{Cache, Wanted};
pub use load::{BadLoad, Load, LoadHeader, MOST_PATHS, MOST_RECORDS};
pub use record::{Gid, Record};
pub use route::Route;
