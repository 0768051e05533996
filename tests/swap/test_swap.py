"""The swap's logic, on a mock node. The install/swap scenarios run it on Lustre."""

import os
import signal
import tempfile
import unittest
from pathlib import Path
from typing import Callable
from unittest import mock

import transaction
from host import SwapError
from mock_node import Command, MockNode
from transaction import RollbackError, swap_driver


class Killed(BaseException):
    """Ends the swap without any error handling, as SIGKILL does."""


class SwapTest(unittest.TestCase):
    def setUp(self) -> None:
        self.addCleanup(mock.patch.stopall)
        for number in transaction.IGNORED_SIGNALS:
            self.addCleanup(signal.signal, number, signal.getsignal(number))
        self.print_line = mock.patch("transaction.print_line").start()
        mock.patch("driver.UNLOAD_RETRY_SECONDS", 0).start()
        self.create_node()

    def create_node(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        root = Path(directory.name)
        self.swap_file = root / "run" / transaction.SWAP_FILE
        node = self.node = MockNode(root / "module")
        mock.patch("host.run_command", node.run_command).start()
        mock.patch("driver.SYSFS_MODULES", root / "module").start()
        mock.patch("transaction.STATE_DIRECTORY", root / "run").start()

        node.load_driver("c", "peer_credits=32 timeout=7")
        zeros = {"tunables": {"peer_timeout": 0}, "lnd tunables": {"tos": 0}}
        node.add_interface("tcp1", {"interfaces": {0: "on"}})
        node.add_interface("o2ib", {"interfaces": {0: "on"}, "CPT": "[1]", **zeros})
        node.add_interface("o2ib", {"interfaces": {0: "ib0"}, "CPT": "[0]"})
        node.add_interface("tcp", {"interfaces": {0: "ib0"}, **zeros})
        for line in (
            "route add --net o2ib9 --gateway 192.0.2.2@o2ib --hop 2 --priority 3",
            "route add --net o2ib8 --gateway 192.0.2.2@o2ib",
            "peer add --prim_nid 192.0.2.3@o2ib --nid 192.0.2.3@tcp --lock_prim",
            "peer add --prim_nid 192.0.2.4@tcp1 --nid 192.0.2.4@o2ib",
            "peer add --prim_nid 192.0.2.5@o2ib --non_mr",
            "peer set --nid 192.0.2.3@tcp --health 300",
            "net set --nid 192.0.2.1@o2ib --health 0",
            "udsp add --src o2ib --priority 1",
        ):
            node.run_lnetctl(line.split(), "")
        self.expected_state = node.get_state()

    def count_changes(self) -> int:
        """Of a successful swap, without the final selection."""
        swap_driver("rust")
        return len(self.node.changes) - 1

    def call_before_change(self, index: int, action: Callable[[], None]) -> None:
        def check_index(command: Command) -> None:
            if len(self.node.changes) == index:
                self.node.before_change = lambda command: None
                action()

        self.node.before_change = check_index

    def fail_commands(self, *prefix: str) -> None:
        def check_prefix(command: Command) -> None:
            if command[: len(prefix)] == prefix:
                raise SwapError("injected error")

        self.node.before_change = check_prefix

    def assert_running(self, driver: str) -> None:
        self.assertEqual(self.node.get_state(), self.expected_state)
        self.assertEqual(self.node.driver, driver)
        self.assertFalse(self.swap_file.exists())

    def assert_refused(self, pattern: str) -> None:
        with self.assertRaisesRegex(SwapError, f"nothing was changed.*{pattern}"):
            swap_driver("rust")
        self.assertEqual(self.node.changes, [])

    def test_swap_keeps_order_and_settings(self) -> None:
        for driver in ("rust", "c"):
            swap_driver(driver)
            self.assert_running(driver)
            self.assertEqual(self.node.selected_driver, driver)
        self.assertNotIn(("lnetctl", "net", "del", "--net", "tcp1"), self.node.changes)

    def test_discovered_peer_is_not_configured(self) -> None:
        self.node.peers["192.0.2.9@o2ib"] = {"state": 0x11, "nids": {"192.0.2.9@o2ib": 500}}
        swap_driver("rust")
        self.assert_running("rust")

    def test_only_new_parameters_come_from_modprobe_d(self) -> None:
        self.node.configured_options = "extensions=0 peer_credits=64"
        swap_driver("rust")
        self.assert_running("rust")
        self.assertEqual((self.node.module_directory / "parameters/extensions").read_text(), "0")

    def test_dry_run_changes_nothing(self) -> None:
        swap_driver("rust", is_dry_run=True)
        self.assertEqual(self.node.changes, [])
        self.assert_running("c")
        self.print_line.assert_any_call(
            "delete and add again: 192.0.2.129@o2ib 192.0.2.1@o2ib 192.0.2.1@tcp"
        )

    def test_failure_at_any_step_is_rolled_back_or_retried(self) -> None:
        def raise_error() -> None:
            raise SwapError("injected error")

        rollback_count = 0
        for index in range(self.count_changes()):
            with self.subTest(index=index):
                self.create_node()
                self.call_before_change(index, raise_error)
                try:
                    swap_driver("rust")
                except SwapError as error:
                    self.assertRegex(str(error), "injected error.*rolled back to 'c'")
                    self.assert_running("c")
                    self.assertIsNone(self.node.selected_driver)
                    rollback_count += 1
                else:
                    self.assert_running("rust")
        self.assertGreater(rollback_count, 10)

    def test_kill_at_any_step_is_resumed(self) -> None:
        def kill_swap() -> None:
            raise Killed

        for index in range(self.count_changes()):
            driver = ("c", "rust")[index % 2]
            with self.subTest(index=index):
                self.create_node()
                self.call_before_change(index, kill_swap)
                self.assertRaises(Killed, swap_driver, "rust")
                self.assertRaisesRegex(SwapError, "unfinished", swap_driver, driver)
                swap_driver(driver, is_resumed=True)
                self.assert_running(driver)

    def test_signals_do_not_interrupt(self) -> None:
        def send_signals(command: Command) -> None:
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                os.kill(os.getpid(), number)

        self.node.before_change = send_signals
        swap_driver("rust")
        self.assert_running("rust")

    def test_module_in_use_is_rolled_back(self) -> None:
        self.fail_commands("rmmod")
        self.assertRaisesRegex(SwapError, "rolled back", swap_driver, "rust")
        self.assert_running("c")

    def test_ignored_setting_is_rolled_back(self) -> None:
        def ignore_tos(command: Command) -> None:
            if self.node.driver == "rust" and "o2ib" in self.node.networks:
                self.node.networks["o2ib"][0]["lnd tunables"]["tos"] = -1

        self.node.before_change = ignore_tos
        self.assertRaisesRegex(SwapError, "'tos': -1.*rolled back", swap_driver, "rust")
        self.assert_running("c")

    def test_failed_rollback_restores_tcp_and_keeps_state_file(self) -> None:
        self.fail_commands("insmod")
        self.assertRaisesRegex(RollbackError, "--resume", swap_driver, "rust")
        self.assertEqual(list(self.node.networks), ["tcp1", "tcp"])
        self.node.before_change = lambda command: None
        swap_driver("c", is_resumed=True)
        self.assert_running("c")

    def test_failed_selection_is_not_reported_as_rollback(self) -> None:
        self.fail_commands("ko2iblnd-select")
        self.assertRaisesRegex(transaction.SelectionError, "is running", swap_driver, "rust")
        self.assert_running("rust")

    def test_changed_address_is_refused(self) -> None:
        self.node.addresses["ib0"] = "192.0.2.7"
        self.assert_refused("192.0.2.1@o2ib.*192.0.2.7")
        del self.node.addresses["ib0"]
        self.assert_refused("ib0: it is down or gone")

    def test_interface_without_device_is_refused(self) -> None:
        self.node.networks["o2ib"][1]["status"] = "down"
        self.assert_refused("no RDMA device")

    def test_unknown_network_type_is_refused(self) -> None:
        self.node.add_interface("kfi", {"interfaces": {0: "ib0"}})
        self.assert_refused("not kfi")

    def test_updated_lustre_is_refused(self) -> None:
        self.node.installed_srcversion = "2"
        self.assert_refused("not the one that is running")

    def test_unknown_output_is_refused(self) -> None:
        del self.node.networks["tcp"][0]["tunables"]
        self.assert_refused("cannot parse the output of lnetctl")

    def test_unwritable_state_file_is_refused(self) -> None:
        self.swap_file.with_suffix(".json.new").mkdir(parents=True)
        self.assert_refused("swap.json.new")

    def test_concurrent_swap_is_refused(self) -> None:
        with transaction.lock_state_directory():
            self.assert_refused("another swap is running")
