// SPDX-License-Identifier: GPL-2.0
//! Every way of giving options yields the same values with the selector as with the C driver alone.

use super::{MODULES, install_built, prepare_lnet};
use crate::node::{Node, PARAMETERS};
use anyhow::{Result, ensure};

/// Lustre's files, or equivalents for the mock LNet. The rule drops command-line options.
const OPA_RULES: &str = "alias ko2iblnd-opa ko2iblnd\noptions ko2iblnd-opa peer_credits=32\n";
const INSTALL_RULE: &str = "install ko2iblnd /sbin/modprobe --ignore-install ko2iblnd-opa\n";
const LUSTRE_RULES: &str = "/etc/modprobe.d/ko2iblnd.conf";

const SHELL_SYNTAX: &str = r#"options ko2iblnd peer_credits=32 <==EDIT
options ko2iblnd credits=300 ; touch /run/executed # it's a comment, and timeout=9 counts
options ko2iblnd keepalive=7 $(touch /run/executed) `touch /run/executed` \
    ipif_name="a  b\\c*$HOME'" $CMDLINE_OPTS
"#;

struct Case {
    name: &'static str,
    rules: String,
    /// Must unmount whatever it mounts.
    command: &'static str,
    /// Shows that the case has an effect.
    expected_value: &'static str,
}

fn list_cases(lustre_rules: Option<String>) -> Vec<Case> {
    let case = |name, rules: &[&str], command, expected_value| Case {
        name,
        rules: rules.concat(),
        command,
        expected_value,
    };
    let site_rules = "options ko2iblnd timeout=9\n";
    let mut cases = vec![
        case(
            "shell syntax, with a full /tmp",
            &[SHELL_SYNTAX],
            "unshare -m sh -c 'mount -t tmpfs -o size=4k,nr_inodes=1 full /tmp; modprobe -q -- ko2iblnd'",
            r"ipif_name:a  b\c*$HOME'",
        ),
        case(
            "an install rule, with a read-only /tmp",
            &[OPA_RULES, INSTALL_RULE, site_rules],
            "unshare -m sh -c 'mount -t tmpfs -o ro empty /tmp; modprobe ko2iblnd credits=77'",
            "peer_credits:32",
        ),
        case(
            "an alias, with options on both command lines",
            &[OPA_RULES, site_rules],
            "echo ko2iblnd.keepalive=11 >/run/cmdline; unshare -m sh -c \
             'mount --bind /run/cmdline /proc/cmdline; modprobe ko2iblnd-opa \"ipif_name=x; y\" -v'",
            "keepalive:11",
        ),
        case(
            "--ignore-install",
            &[OPA_RULES, INSTALL_RULE, SHELL_SYNTAX],
            "modprobe --ignore-install ko2iblnd peer_credits=9",
            "peer_credits:9",
        ),
        case(
            "a softdep and a blacklist line",
            &[
                site_rules,
                "softdep ko2iblnd post: bonding\nblacklist ko2iblnd\n",
            ],
            "modprobe -r bonding; modprobe -a rdma_cm ko2iblnd; rmmod bonding",
            "timeout:9",
        ),
        case(
            "--first-time",
            &[site_rules],
            "modprobe --first-time ko2iblnd credits=77",
            "credits:77",
        ),
    ];
    cases.extend(lustre_rules.map(|rules| {
        let name = "Lustre's own rule";
        case(
            name,
            &[&rules, SHELL_SYNTAX],
            "modprobe ko2iblnd",
            "credits:300",
        )
    }));
    cases
}

/// Returns the driver's version and its parameters.
fn load_case(node: &Node, case: &Case) -> Result<(String, String)> {
    let Case { rules, command, .. } = case;
    let output = node.run(format!(
        "cat >/etc/modprobe.d/site.conf <<'END'\n{rules}END\n\
         {{ {command}; }} >/dev/null\n\
         test ! -e /run/executed\n\
         (cd {PARAMETERS}; cat ../version; grep '' *)\n\
         rmmod ko2iblnd"
    ))?;
    let (version, parameters) = output.split_once('\n').unwrap_or_default();
    Ok((version.into(), parameters.into()))
}

pub fn compare_with_c([node]: &[Node; 1]) -> Result<()> {
    prepare_lnet(node)?;
    node.allow_log(&["ko2iblnd: unknown parameter"]);
    let lustre_rules = (node.inputs().lustre().ok()).map(|_| node.read(LUSTRE_RULES));
    let cases = list_cases(lustre_rules.transpose()?);
    node.run(format!("rm -f {LUSTRE_RULES}"))?;
    let baselines = cases.iter().map(|case| load_case(node, case));
    let baselines = baselines.collect::<Result<Vec<_>>>()?;

    install_built(node, node.inputs())?;
    for (case, (_, expected)) in cases.iter().zip(baselines) {
        let Case { name, .. } = case;
        let has_effect = expected.lines().any(|line| line == case.expected_value);
        ensure!(has_effect, "{name}: C has\n{expected}");
        let (version, actual) = load_case(node, case)?;
        ensure!(version.ends_with("(Rust)"), "{name}: loaded {version}");
        for line in expected.lines() {
            let is_equal = actual.lines().any(|other| other == line);
            ensure!(is_equal, "{name}: expected {line} in\n{actual}");
        }
    }

    // The C driver need not be installed.
    node.run(format!("rm {MODULES}/updates/ko2iblnd.ko; depmod"))?;
    let (_, actual) = load_case(node, &cases[0])?;
    ensure!(actual.contains(cases[0].expected_value), "{actual}");
    Ok(())
}
