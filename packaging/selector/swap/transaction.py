"""Swapping the driver as one transaction: check, save, apply, and roll back on failure."""

import contextlib
import fcntl
import json
import os
import signal
from pathlib import Path
from typing import Dict, Iterator, NamedTuple

import driver
import host
import lnetctl
import restore
from host import SwapError, print_line

# The state means nothing after a reboot. common.sh has the same names.
STATE_DIRECTORY = Path("/run/ko2iblnd-select")
SWAP_FILE = "swap.json"
FALLBACK_FILE = "fallback"
FINISHED_FILE = "last-swap.json"

IGNORED_SIGNALS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGTSTP,
    signal.SIGTTOU,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)


class RollbackError(SwapError):
    """LNet is not in its saved state."""

    exit_status = 3


class SelectionError(SwapError):
    """The new driver is running, but would not be loaded next."""

    exit_status = 1


class Snapshot(NamedTuple):
    driver: str
    parameters: Dict[str, str]
    config: lnetctl.Config


def save_snapshot(snapshot: Snapshot) -> None:
    document = {**snapshot._asdict(), "config": snapshot.config._asdict()}
    temporary_file = STATE_DIRECTORY / f"{SWAP_FILE}.new"
    temporary_file.write_text(json.dumps(document, indent=2) + "\n")
    temporary_file.replace(STATE_DIRECTORY / SWAP_FILE)


def load_snapshot() -> Snapshot:
    path = STATE_DIRECTORY / SWAP_FILE
    if not path.exists():
        raise SwapError(f"there is no unfinished swap: {path} does not exist")
    try:
        document = json.loads(path.read_text())
        return Snapshot(**{**document, "config": lnetctl.Config(**document["config"])})
    except (KeyError, TypeError, ValueError) as error:
        raise SwapError(f"cannot parse {path}: {error}") from error


def take_snapshot(target: str) -> Snapshot:
    path = STATE_DIRECTORY / SWAP_FILE
    if path.exists():
        raise SwapError(
            f"an earlier swap is unfinished. Run 'ko2iblnd-select {target} --resume', "
            f"or delete {path} if LNet has been configured again since"
        )
    driver.check_lnet_version()
    snapshot = Snapshot(driver.get_loaded_driver(), driver.read_parameters(), lnetctl.read_config())
    restore.check_restorable(snapshot.config)
    return snapshot


def get_shared_parameters(snapshot: Snapshot, target: str) -> Dict[str, str]:
    if target == snapshot.driver:
        return snapshot.parameters
    names = driver.list_parameter_names(target)
    return {name: value for name, value in snapshot.parameters.items() if name in names}


def print_plan(snapshot: Snapshot, target: str) -> None:
    config = snapshot.config
    networks = restore.get_affected_networks(config)
    nids = [interface["nid"] for network in networks for interface in network["interfaces"]]
    parameters = get_shared_parameters(snapshot, target)
    print_line(f"swap: {snapshot.driver} to {target}")
    print_line(f"delete and add again: {' '.join(nids)}")
    print_line(
        f"keep: module parameters ({len(parameters)}), routes ({len(config.routes)}), "
        f"configured peers ({len(config.peers)}), UDSP rules ({len(config.udsp_rules)})"
    )
    dropped = [f"{k}={v}" for k, v in snapshot.parameters.items() if k not in parameters]
    if dropped:
        print_line(f"not parameters of the '{target}' driver: {' '.join(dropped)}")
    if not driver.is_installed(snapshot.driver):
        print_line(f"no rollback: the '{snapshot.driver}' driver is no longer installed")


def list_changed_parameters(expected: Dict[str, str]) -> str:
    actual = driver.read_parameters()
    return ", ".join(
        f"{name}={value} became {actual.get(name)}"
        for name, value in expected.items()
        if actual.get(name) != value
    )


def apply_snapshot(snapshot: Snapshot, target: str) -> None:
    """Works from any intermediate state, so it also serves to roll back and to resume."""
    parameters = get_shared_parameters(snapshot, target)
    is_loaded = driver.get_loaded_driver() == target and not list_changed_parameters(parameters)
    restore.delete_networks(snapshot.config, keep_o2ib=is_loaded)
    try:
        if not is_loaded:
            driver.unload_driver()
            driver.load_driver(target, parameters)
            changes = list_changed_parameters(parameters)
            if changes:
                raise SwapError(f"module parameters: {changes}")
    except SwapError:
        # There is no further driver to try, but the tcp networks need none.
        if target == snapshot.driver:
            with contextlib.suppress(SwapError):
                restore.restore_config(snapshot.config)
        raise
    restore.restore_config(snapshot.config)


def mark_finished() -> None:
    (STATE_DIRECTORY / SWAP_FILE).replace(STATE_DIRECTORY / FINISHED_FILE)


def roll_back(snapshot: Snapshot, cause: str) -> None:
    try:
        apply_snapshot(snapshot, snapshot.driver)
    except Exception as error:
        raise RollbackError(
            f"{cause}. The rollback failed too: {error}. LNet's configuration is saved in "
            f"{STATE_DIRECTORY / SWAP_FILE}; remove the cause and run 'ko2iblnd-select c --resume' "
            "or 'ko2iblnd-select rust --resume'"
        ) from error
    mark_finished()
    if snapshot.driver == "c":
        with contextlib.suppress(OSError):
            (STATE_DIRECTORY / FALLBACK_FILE).write_text(f"{cause}\n", errors="backslashreplace")


@contextlib.contextmanager
def lock_state_directory() -> Iterator[None]:
    STATE_DIRECTORY.mkdir(exist_ok=True)
    file_descriptor = os.open(STATE_DIRECTORY, os.O_RDONLY)
    try:
        try:
            fcntl.flock(file_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SwapError("another swap is running") from None
        yield
    finally:
        os.close(file_descriptor)


def swap_driver(target: str, is_dry_run: bool = False, is_resumed: bool = False) -> None:
    """Also selects `target`, but only once it is running."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock_state_directory())
            snapshot = load_snapshot() if is_resumed else take_snapshot(target)
            print_plan(snapshot, target)
            if is_dry_run:
                return
            # The commands inherit this, which matters when a whole process group is signalled.
            for signal_number in IGNORED_SIGNALS:
                signal.signal(signal_number, signal.SIG_IGN)
            if not is_resumed:
                save_snapshot(snapshot)
        except (SwapError, OSError) as error:
            raise SwapError(f"nothing was changed, since {error}") from error
        try:
            apply_snapshot(snapshot, target)
        except Exception as error:  # Even a bug must not leave the node without its networks.
            cause = f"the swap to the '{target}' driver failed: {error}"
            roll_back(snapshot, cause)
            raise SwapError(f"{cause}. It was rolled back to '{snapshot.driver}'") from error
        try:
            print_line(host.run_command("ko2iblnd-select", target).rstrip("\n"))
        except SwapError as error:
            raise SelectionError(f"the '{target}' driver is running, but {error}") from error
        finally:
            mark_finished()
