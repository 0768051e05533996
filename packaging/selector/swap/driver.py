"""Loading and unloading the two kernel modules, with their parameters."""

import contextlib
import time
from pathlib import Path
from typing import Dict, List, Optional

import host
from host import SwapError

MODULE_NAMES = {"c": "ko2iblnd", "rust": "ko2iblnd-rs"}
SYSFS_MODULES = Path("/sys/module")
UNLOAD_ATTEMPTS = 25
UNLOAD_RETRY_SECONDS = 0.2


def find_sysfs_directory() -> Optional[Path]:
    # Some releases of Lustre give their driver another name.
    directories = (SYSFS_MODULES / name for name in ("in_kernel_ko2iblnd", "ko2iblnd"))
    return next((directory for directory in directories if directory.exists()), None)


def read_attribute(path: Path) -> str:
    return path.read_text(errors="surrogateescape").rstrip("\n") if path.exists() else ""


def get_loaded_driver() -> str:
    """Returns "c", "rust" or "none"."""
    directory = find_sysfs_directory()
    if directory is None:
        return "none"
    return "rust" if read_attribute(directory / "version").endswith("(Rust)") else "c"


def read_parameters() -> Dict[str, str]:
    """Returns the values in force, whether from modprobe.d, a command line or sysfs."""
    directory = find_sysfs_directory()
    paths = sorted(directory.glob("parameters/*")) if directory else []
    return {path.name: read_attribute(path) for path in paths}


def get_module_field(module: str, field: str) -> str:
    return host.run_command("modinfo", "-F", field, module).strip()


def is_installed(driver: str) -> bool:
    with contextlib.suppress(SwapError):
        return bool(get_module_field(MODULE_NAMES[driver], "filename"))
    return False


def list_parameter_names(driver: str) -> List[str]:
    lines = get_module_field(MODULE_NAMES[driver], "parmtype").splitlines()
    lines += get_module_field(MODULE_NAMES[driver], "parm").splitlines()
    return sorted({line.partition(":")[0] for line in lines})


def check_lnet_version() -> None:
    if get_module_field("lnet", "srcversion") != read_attribute(SYSFS_MODULES / "lnet/srcversion"):
        raise SwapError(
            "the installed Lustre is not the one that is running, so its drivers may not load. "
            "Omit --now and restart Lustre"
        )


def get_configured_options() -> str:
    """Returns the text that modprobe.d and the kernel's command line give for ko2iblnd."""
    prefix = "options ko2iblnd "
    lines = host.run_command("modprobe", "--showconfig").split("\n")
    return " ".join(line[len(prefix) :] for line in lines if line.startswith(prefix))


def load_driver(driver: str, parameters: Dict[str, str]) -> None:
    """Uses insmod, since an install rule may drop the options or load the other driver."""
    module = MODULE_NAMES[driver]
    options = [f'{name}="{value}"' for name, value in parameters.items()]
    # Parameters that the previous driver lacked come from the configuration. The last value wins.
    if set(list_parameter_names(driver)) - set(parameters):
        options.insert(0, get_configured_options())
    dependencies = get_module_field(module, "depends")
    if dependencies:
        host.run_command("modprobe", "--all", *dependencies.split(","))
    old_messages = set(host.run_command("dmesg").splitlines())
    try:
        host.run_command("insmod", get_module_field(module, "filename"), "--", *options)
    except SwapError as error:
        lines = host.run_command("dmesg").splitlines()
        messages = [line for line in lines if "ko2iblnd" in line and line not in old_messages]
        raise SwapError(" ".join([str(error), *messages[:3]])) from error


def unload_driver() -> None:
    directory = find_sysfs_directory()
    if directory is None:
        return
    # A reader of its debugfs files holds a reference for a moment.
    for _ in range(UNLOAD_ATTEMPTS - 1):
        with contextlib.suppress(SwapError):
            host.run_command("rmmod", directory.name)
            return
        time.sleep(UNLOAD_RETRY_SECONDS)
    host.run_command("rmmod", directory.name)
