// SPDX-License-Identifier: GPL-2.0

//! The core's tests, in one program because `make mutants` builds them for each mutant.

mod common;
mod diagnostics;
mod handshake;
mod link;
mod liveness;
mod nid;
mod paths;
mod peer;
mod sizing;
mod unsent_status;
mod wire;
