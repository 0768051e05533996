// SPDX-License-Identifier: GPL-2.0
//! Generates bindings to the installed librdmacm and libibverbs.

use std::{env, error::Error, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rustc-link-lib=rdmacm");
    println!("cargo:rustc-link-lib=ibverbs");
    bindgen::builder()
        .header_contents("rdma.h", "#include <poll.h>\n#include <rdma/rdma_cma.h>")
        .allowlist_function(
            "poll|rdma_.*|ibv_(de)?(alloc_pd|reg_mr)|ibv_(create|destroy)_cq|ibv_modify_qp",
        )
        .allowlist_type("ibv_access_flags|ibv_send_flags")
        .allowlist_var("POLLIN|AF_INET")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("rdma.rs"))?;
    Ok(())
}
