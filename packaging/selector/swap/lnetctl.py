"""Reading LNet's configuration through lnetctl."""

from typing import Any, Dict, List, NamedTuple

import yaml

import host
from host import SwapError

Record = Dict[str, Any]

# Bits of a peer's state.
PEER_MULTI_RAIL = 1 << 0
PEER_CONFIGURED = 1 << 3
PEER_LOCK_PRIMARY = 1 << 20

MAX_HEALTH = 1000
# The module's values, which are shown with each NI but cannot be imported.
MODULE_TUNABLES = ("timeout", "map_on_demand")
ROUTE_KEYS = ("net", "gateway", "hop", "priority", "health_sensitivity")


class Config(NamedTuple):
    """What deleting a network can lose. Global settings and router buffers are not affected."""

    # In LNet's order; the first has the primary NID. Each has a "name" and "interfaces".
    networks: List[Record]
    routes: List[Record]
    # Only those that were added by hand. Discovered peers must not become configured ones.
    peers: List[Record]
    udsp_rules: List[Record]
    # These three change by themselves, so they are not compared.
    local_health: Dict[str, int]
    peer_health: Dict[str, int]
    down_nids: List[str]


class OrderedDumper(yaml.SafeDumper):
    """lnetctl depends on the order of the keys, and PyYAML before 5.1 always sorts them."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Lustre 2.15 misreads a sequence that is not indented under its key."""
        super().increase_indent(flow, False)


OrderedDumper.add_representer(
    dict, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", list(data.items()))
)


def run_lnetctl(*arguments: str) -> str:
    return host.run_command("lnetctl", *arguments)


def import_document(document: Record) -> None:
    text = yaml.dump(document, Dumper=OrderedDumper, default_flow_style=False)
    host.run_command("lnetctl", "import", input_text=text)


def read_section(section: str, *flags: str) -> List[Record]:
    """Every scalar stays a string, so an interface called "on" is not taken for a boolean."""
    document = yaml.load(run_lnetctl(section, "show", *flags), Loader=yaml.CBaseLoader)
    return list((document or {}).get(section) or [])


def parse_interface(record: Record) -> Record:
    lnd_tunables = record.get("lnd tunables") or {}
    return {
        "nid": record["nid"],
        "interfaces": list(record.get("interfaces", {}).values()),
        "tunables": {name: int(value) for name, value in record["tunables"].items()},
        "lnd tunables": {
            name: int(value) if value.lstrip("-").isdigit() else value
            for name, value in lnd_tunables.items()
            if name not in MODULE_TUNABLES
        },
        "CPT": record["CPT"],
    }


def parse_peer(record: Record) -> Record:
    state = int(record["peer state"])
    return {
        "primary nid": record["primary nid"],
        "nids": sorted(interface["nid"] for interface in record["peer ni"]),
        "is_multi_rail": bool(state & PEER_MULTI_RAIL),
        "is_locked": bool(state & PEER_LOCK_PRIMARY),
    }


def is_configured(peer_record: Record) -> bool:
    return bool(int(peer_record["peer state"]) & PEER_CONFIGURED)


def get_reduced_health(records: List[Record]) -> Dict[str, int]:
    values = {record["nid"]: int(record["health stats"]["health value"]) for record in records}
    return {nid: value for nid, value in values.items() if value != MAX_HEALTH}


def read_peers() -> List[Record]:
    return read_section("peer", "--verbose", "3")


def parse_config() -> Config:
    networks = [net for net in read_section("net", "--verbose", "2") if net["net type"] != "lo"]
    interfaces = [record for net in networks for record in net["local NI(s)"]]
    routes = [
        {key: route[key] for key in ROUTE_KEYS if key in route}
        for route in read_section("route", "--verbose")
    ]
    peers = read_peers()
    return Config(
        networks=[
            {"name": net["net type"], "interfaces": list(map(parse_interface, net["local NI(s)"]))}
            for net in networks
        ],
        # LNet shuffles the routes.
        routes=sorted(routes, key=lambda route: (route["net"], route["gateway"])),
        peers=sorted(map(parse_peer, filter(is_configured, peers)), key=lambda peer: peer["nids"]),
        udsp_rules=read_section("udsp"),
        local_health=get_reduced_health(interfaces),
        peer_health=get_reduced_health([record for peer in peers for record in peer["peer ni"]]),
        down_nids=[record["nid"] for record in interfaces if record["status"] != "up"],
    )


def read_config() -> Config:
    try:
        return parse_config()
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise SwapError(f"cannot parse the output of lnetctl: {error!r}") from error
