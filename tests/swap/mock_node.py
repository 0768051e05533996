"""A mock of the commands and the sysfs files that the swap uses."""

import copy
import shutil
from pathlib import Path
from typing import Any, Callable, Dict, List, Optional, Tuple

import yaml

from host import SwapError

Record = Dict[str, Any]
Command = Tuple[str, ...]

DEFAULT_PARAMETERS = {
    "c": {"peer_credits": "8", "service": "987", "timeout": "50"},
    "rust": {"extensions": "1", "peer_credits": "8", "service": "987", "timeout": "50"},
}
DRIVERS = {"ko2iblnd": "c", "ko2iblnd-rs": "rust"}
READ_ONLY_PROGRAMS = ("dmesg", "ip", "modinfo")


class MockNode:
    """As in LNet, networks are appended, and deleting one deletes its routes and peers."""

    def __init__(self, sysfs_directory: Path) -> None:
        self.module_directory = sysfs_directory / "ko2iblnd"
        (sysfs_directory / "lnet").mkdir(parents=True)
        (sysfs_directory / "lnet/srcversion").write_text("1\n")
        self.installed_srcversion = "1"
        self.addresses = {"ib0": "192.0.2.1", "on": "192.0.2.129"}
        self.configured_options = ""
        self.networks: Dict[str, List[Record]] = {}
        self.routes: List[Record] = []
        self.peers: Dict[str, Record] = {}
        self.udsp_rules: List[Record] = []
        # The routes that existed when the UDSP rules were last applied.
        self.preferred_routes: List[Record] = []
        self.driver: Optional[str] = None
        self.selected_driver: Optional[str] = None
        self.changes: List[Command] = []
        # Called before each command that changes something.
        self.before_change: Callable[[Command], None] = lambda command: None

    def get_state(self) -> Record:
        parameters = {path.name: path.read_text() for path in self.module_directory.glob("*/*")}
        return copy.deepcopy(
            {
                "networks": list(self.networks.items()),
                "routes": sorted(self.routes, key=str),
                "peers": self.peers,
                "udsp_rules": self.udsp_rules,
                "preferred_routes": sorted(self.preferred_routes, key=str),
                "parameters": {name: parameters.get(name) for name in DEFAULT_PARAMETERS["c"]},
            }
        )

    def run_command(self, *command: str, input_text: str = "") -> str:
        program, *arguments = command
        if program not in READ_ONLY_PROGRAMS and not {"show", "--showconfig"} & set(arguments):
            self.before_change(command)
            self.changes.append(command)
        if program == "lnetctl":
            return self.run_lnetctl(arguments, input_text)
        if program == "modinfo":
            return self.get_module_field(arguments[1], arguments[2])
        if program == "ip" and "address" in arguments:
            return "".join(
                f"2: {name}    inet {address}/25 scope global {name}\\       valid_lft forever\n"
                for name, address in self.addresses.items()
            )
        if program == "modprobe" and "--showconfig" in arguments:
            return f"options ko2iblnd {self.configured_options}\n"
        if program == "insmod":
            self.load_driver(DRIVERS[arguments[0]], " ".join(arguments[2:]))
        elif program == "rmmod":
            if any(name.startswith("o2ib") for name in self.networks):
                raise SwapError("the module is in use")
            shutil.rmtree(self.module_directory)
            self.driver = None
        elif program == "ko2iblnd-select":
            self.selected_driver = arguments[0]
        return ""

    def get_module_field(self, field: str, module: str) -> str:
        if field.startswith("parm"):
            return "".join(f"{name}:int\n" for name in DEFAULT_PARAMETERS[DRIVERS[module]])
        return {"srcversion": self.installed_srcversion, "filename": module}.get(field, "")

    def load_driver(self, driver: str, options: str) -> None:
        values = dict(word.replace('"', "").split("=") for word in options.split())
        (self.module_directory / "parameters").mkdir(parents=True)
        (self.module_directory / "version").write_text("1 (Rust)\n" if driver == "rust" else "2\n")
        for name, default in DEFAULT_PARAMETERS[driver].items():
            (self.module_directory / "parameters" / name).write_text(values.get(name, default))
        self.driver = driver

    def add_interface(self, network: str, record: Record) -> None:
        if network.startswith("o2ib") and not self.driver:
            raise SwapError("no driver is loaded")
        self.networks.setdefault(network, []).append(
            {
                "nid": f"{self.addresses[record['interfaces'][0]]}@{network}",
                "status": "up",
                "interfaces": record["interfaces"],
                "health stats": {"health value": 1000},
                "tunables": {"peer_timeout": 180, **record.get("tunables", {})},
                "lnd tunables": {
                    "tos": -1,
                    "map_on_demand": True,
                    **record.get("lnd tunables", {}),
                },
                "CPT": record.get("CPT", "[0,1]"),
            }
        )

    def delete_network(self, name: str) -> None:
        suffix = f"@{name}"
        del self.networks[name]
        self.routes = [route for route in self.routes if not route["gateway"].endswith(suffix)]
        self.preferred_routes = [route for route in self.preferred_routes if route in self.routes]
        self.peers = {nid: peer for nid, peer in self.peers.items() if not nid.endswith(suffix)}
        for peer in self.peers.values():
            peer["nids"] = {nid: v for nid, v in peer["nids"].items() if not nid.endswith(suffix)}

    def show_section(self, section: str) -> List[Record]:
        if section == "net":
            networks: Record = {"lo": [{"nid": "0@lo"}], **self.networks}
            return [{"net type": name, "local NI(s)": nis} for name, nis in networks.items()]
        if section == "peer":
            return [
                {
                    "primary nid": primary_nid,
                    "peer state": peer["state"],
                    "peer ni": [
                        {"nid": nid, "health stats": {"health value": health}}
                        for nid, health in peer["nids"].items()
                    ],
                }
                for primary_nid, peer in self.peers.items()
            ]
        return self.routes if section == "route" else self.udsp_rules

    def run_lnetctl(self, arguments: List[str], input_text: str) -> str:
        if arguments == ["import"]:
            (network,) = yaml.safe_load(input_text)["net"]
            if next(iter(network)) != "net type":
                raise SwapError("Malformed input")
            self.add_interface(network["net type"], network["local NI(s)"][-1])
            return ""
        section, action, *flags = arguments
        values = {flag[2:]: value for flag, value in zip(flags, flags[1:]) if flag[:2] == "--"}
        if action == "show":
            records = self.show_section(section)
            return yaml.safe_dump({section: records}) if records else ""
        if section == "net":
            self.change_network(action, values)
        elif section == "route":
            self.routes.append({"hop": "-1", "priority": "0", **values})
        elif section == "peer":
            self.change_peer(action, values, flags)
        elif action == "del":
            del self.udsp_rules[int(values["idx"])]
        elif any(rule["src"] == values["src"] for rule in self.udsp_rules):
            raise SwapError("the rule exists")
        else:
            self.udsp_rules.append({"idx": len(self.udsp_rules), **values})
            self.preferred_routes = list(self.routes)
        return ""

    def change_network(self, action: str, values: Dict[str, str]) -> None:
        if action == "del":
            self.delete_network(values["net"])
            return
        for interface in self.networks.get(values["nid"].partition("@")[2], []):
            if interface["nid"] == values["nid"]:
                interface["health stats"]["health value"] = int(values["health"])

    def change_peer(self, action: str, values: Dict[str, str], flags: List[str]) -> None:
        if action == "add":
            state = 8 | ("--non_mr" not in flags) | ("--lock_prim" in flags) << 20
            peer = self.peers.setdefault(values["prim_nid"], {"state": state, "nids": {}})
            for nid in filter(None, [values["prim_nid"], *values.get("nid", "").split(",")]):
                peer["nids"].setdefault(nid, 1000)
        elif action == "set":
            for peer in self.peers.values():
                if values["nid"] in peer["nids"]:
                    peer["nids"][values["nid"]] = int(values["health"])
        elif not self.peers.pop(values["prim_nid"], None):
            raise SwapError("no such peer")
