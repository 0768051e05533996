"""Bringing LNet from any state to a saved configuration."""

import contextlib
import re
from typing import Callable, Dict, List, Tuple

import host
import lnetctl
from host import SwapError
from lnetctl import Config, Record, run_lnetctl

# A UDSP rule for this network matches nothing.
UNUSED_NETWORK = "tcp65534"


def is_o2ib(network: Record) -> bool:
    return bool(re.fullmatch(r"o2ib\d*", network["name"]))


def get_affected_networks(config: Config) -> List[Record]:
    """LNet appends a new network, so all that follow the first o2ib one are added again too."""
    indexes = (index for index, network in enumerate(config.networks) if is_o2ib(network))
    return config.networks[next(indexes, len(config.networks)) :]


def read_addresses() -> Dict[str, Tuple[str, bool]]:
    """Returns the first IPv4 address of each label that is up, and whether it has a carrier."""
    links = host.run_command("ip", "-o", "link", "show", "up")
    no_carrier = re.findall(r"^(\d+):.*NO-CARRIER", links, re.MULTILINE)
    addresses: Dict[str, Tuple[str, bool]] = {}
    for line in host.run_command("ip", "-o", "-4", "address", "show", "up").splitlines():
        match = re.match(r"(\d+): .*? inet ([\d.]+).*? (\S+?)\\", line)
        if match:
            addresses.setdefault(match.group(3), (match.group(2), match.group(1) not in no_carrier))
    return addresses


def check_restorable(config: Config) -> None:
    """Raises SwapError if something that the swap deletes could not be added again."""
    addresses = read_addresses()
    for network in get_affected_networks(config):
        name = network["name"]
        hint = f"Run 'lnetctl net del --net {name}' first, or omit --now and restart LNet"
        if not re.fullmatch(r"(o2ib|tcp)\d*", name):
            raise SwapError(f"only o2ib and tcp networks can be added again, not {name}. {hint}")
        for interface in network["interfaces"]:
            nid, label = interface["nid"], ",".join(interface["interfaces"])
            address, has_carrier = addresses.get(label, ("", False))
            if address != nid.partition("@")[0]:
                state = f"its first IPv4 address is {address}" if address else "it is down or gone"
                raise SwapError(f"{nid} could not be added again on {label}: {state}. {hint}")
            if is_o2ib(network) and has_carrier and nid in config.down_nids:
                raise SwapError(
                    f"{nid} is down although {label} is up, so it may have no RDMA device. {hint}"
                )
    local_names = [network["name"] for network in config.networks]
    for route in config.routes:
        if route["gateway"].partition("@")[2] not in local_names:
            raise SwapError(
                f"the route to {route['net']} could not be added again: "
                f"its gateway {route['gateway']} is on no local network"
            )


def delete_networks(saved: Config, keep_o2ib: bool) -> None:
    """Deletes networks from the end until the rest is a prefix of the saved ones."""
    networks = lnetctl.read_config().networks
    while networks != saved.networks[: len(networks)] or (
        not keep_o2ib and any(map(is_o2ib, networks))
    ):
        run_lnetctl("net", "del", "--net", networks.pop()["name"])


def add_interface(network_name: str, interface: Record) -> None:
    record = {
        "interfaces": dict(enumerate(interface["interfaces"])),
        **{key: interface[key] for key in ("tunables", "lnd tunables", "CPT") if interface[key]},
    }
    # One NI at a time: Lustre 2.17 gives all NIs in one entry the settings of the last.
    lnetctl.import_document({"net": [{"net type": network_name, "local NI(s)": [record]}]})


def add_peer(peer: Record, is_present: bool) -> None:
    primary_nid = peer["primary nid"]
    if not is_present:
        # Lustre may have created it meanwhile, with a locked primary NID.
        with contextlib.suppress(SwapError):
            run_lnetctl("peer", "del", "--prim_nid", primary_nid, "--force")
    flags = ["--prim_nid", primary_nid]
    other_nids = [nid for nid in peer["nids"] if nid != primary_nid]
    if other_nids:
        flags += ["--nid", ",".join(other_nids)]
    if not peer["is_multi_rail"]:
        flags.append("--non_mr")
    if peer["is_locked"]:
        flags.append("--lock_prim")
    run_lnetctl("peer", "add", *flags)


def add_route(route: Record) -> None:
    flags = [word for key, value in route.items() if value != "-1" for word in (f"--{key}", value)]
    run_lnetctl("route", "add", *flags)


def delete_temporary_rule(saved: Config) -> None:
    for rule in lnetctl.read_section("udsp"):
        if rule not in saved.udsp_rules and rule.get("src") == UNUSED_NETWORK:
            run_lnetctl("udsp", "del", "--idx", rule["idx"])


def reapply_udsp_rules(saved: Config) -> None:
    """A rule binds to the NIs and routes that exist when it is applied. Adding one applies all."""
    # An earlier attempt may have left it.
    delete_temporary_rule(saved)
    run_lnetctl("udsp", "add", "--src", UNUSED_NETWORK, "--priority", "0")
    delete_temporary_rule(saved)


def restore_health(saved: Config) -> None:
    for nid, value in saved.local_health.items():
        run_lnetctl("net", "set", "--nid", nid, "--health", str(value))
    known_nids = {record["nid"] for peer in lnetctl.read_peers() for record in peer["peer ni"]}
    for nid, value in saved.peer_health.items():
        if nid in known_nids:
            run_lnetctl("peer", "set", "--nid", nid, "--health", str(value))


def list_differences(saved: Config, current: Config) -> List[str]:
    differences = []
    for field in ("networks", "routes", "peers", "udsp_rules"):
        expected, actual = getattr(saved, field), getattr(current, field)
        if expected != actual:
            missing = [record for record in expected if record not in actual]
            extra = [record for record in actual if record not in expected]
            change = f"{missing} became {extra}" if missing or extra else "the order changed"
            differences.append(f"{field}: {change}")
    return differences


def restore_config(saved: Config) -> None:
    """Adds what is missing. It goes on after an error, so that as much as possible comes back."""
    errors: List[str] = []

    def try_step(function: Callable[..., None], *arguments: object) -> None:
        try:
            function(*arguments)
        except SwapError as error:
            errors.append(str(error))

    current = lnetctl.read_config()
    present_peers = {peer["primary nid"] for peer in current.peers}
    # Peers come first: once a network is up, traffic would create them by discovery.
    for peer in saved.peers:
        if peer not in current.peers:
            try_step(add_peer, peer, peer["primary nid"] in present_peers)
    for network in saved.networks[len(current.networks) :]:
        for interface in network["interfaces"]:
            try_step(add_interface, network["name"], interface)
    for route in saved.routes:
        if route not in current.routes:
            try_step(add_route, route)
    if saved.udsp_rules:
        try_step(reapply_udsp_rules, saved)
    try_step(restore_health, saved)
    errors = errors or list_differences(saved, lnetctl.read_config())
    if errors:
        raise SwapError("; ".join(errors))
