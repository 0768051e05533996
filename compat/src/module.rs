// SPDX-License-Identifier: GPL-2.0

//! The module's entry points.

/// Declares the kernel module. `$start` makes a `$state`, which is dropped on unloading.
#[macro_export]
macro_rules! kernel_module {
    ($state:ty, $start:path) => {
        struct Loaded {
            _state: $state,
            _queues: $crate::work::Workqueues,
        }

        impl kernel::Module for Loaded {
            fn init(_: &'static kernel::ThisModule) -> kernel::error::Result<Self> {
                let load = || {
                    // SAFETY: A module starts once. The queues are made first and dropped last.
                    let _queues = unsafe { $crate::work::Workqueues::start() }?;
                    let _state = $start()?;
                    $crate::Result::Ok(Self { _state, _queues })
                };
                load().map_err(|errno| kernel::error::Error::from_errno(errno.code()))
            }
        }

        kernel::prelude::module! {
            type: Loaded,
            name: "ko2iblnd",
            description: "Lustre's RDMA network driver, in Rust",
            license: "GPL",
        }
    };
}
