// SPDX-License-Identifier: GPL-2.0
//! A Lustre file system in the memory of one node, mounted on another.

use crate::node::Node;
use crate::vm::{Job, quote};
use anyhow::Result;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(120);

pub struct FileSystem<'a> {
    pub client: &'a Node,
    pub server: &'a Node,
}

fn run(node: &Node, script: &str) -> Result<String> {
    let lustre = node.inputs().lustre()?;
    let utilities = quote(lustre.tree.join("lustre"));
    let script = format!("export LUSTRE={utilities}; PATH=$PATH:$LUSTRE/utils\n{script}");
    lustre.start(node, &script)?.within(LIMIT).output()
}

impl<'a> FileSystem<'a> {
    /// Both nodes must be up. It has one target of each kind, and stays until their guests end.
    pub fn mount([client, server]: &'a [Node; 2]) -> Result<Self> {
        let nid = server.nid();
        server.modprobe("osd_wbcfs")?;
        for module in ["mgs", "mdt", "mdd", "lod", "osp", "ofd", "lustre"] {
            server.modprobe(module)?;
        }
        run(
            server,
            &format!(
                "export OSD_WBC_FSNAME=test OSD_WBC_INDEX=0 OSD_WBC_PRIMARY_MDT=1 OSD_WBC_MGS_NID={nid}\n\
                 for kind in MDT OST; do\n\
                 mkdir $kind; OSD_WBC_TGT_TYPE=$kind mount.lustre lustre-wbcfs $kind; done\n\
                 lctl set_param mdt.*.identity_upcall=NONE"
            ),
        )?;
        for module in ["lustre", "mgc", "mdc", "osc"] {
            client.modprobe(module)?;
        }
        run(
            client,
            &format!("mkdir files; mount.lustre {nid}:/test files"),
        )?;
        Ok(Self { client, server })
    }

    /// `jobs` are fio's arguments. The client has nothing cached when they begin.
    pub fn start_fio(&self, jobs: &str) -> Result<Job<'a>> {
        run(
            self.client,
            "lctl set_param -n ldlm.namespaces.*.lru_size=clear",
        )?;
        let common = "--directory=files --thread --fallocate=none --group_reporting";
        Ok(self
            .client
            .start(format!("fio {common} {jobs}"))?
            .within(LIMIT))
    }

    /// Leaves the nodes fit for their teardown.
    pub fn unmount(self) -> Result<()> {
        self.client.allow_lustre_errors_from_now()?;
        self.server.allow_lustre_errors_from_now()?;
        run(self.client, "umount files")?;
        run(self.server, "umount -f MDT OST")?;
        // Each round removes those that nothing uses any more.
        let unload =
            "until rmmod obdclass; do rmmod $(ls /sys/module/obdclass/holders) || :; done 2>&-";
        [self.client, self.server]
            .iter()
            .try_for_each(|node| run(node, unload).map(drop))
    }
}
