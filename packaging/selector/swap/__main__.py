"""The part of `ko2iblnd-select --now` that swaps a driver in use. It supports Python 3.6."""

import argparse
import contextlib
import sys
from pathlib import Path

from host import SwapError, print_line
from transaction import RollbackError, swap_driver

# The kernel rejects a record of about 1 KiB.
MAX_LOG_BYTES = 900


def main() -> int:
    parser = argparse.ArgumentParser(prog="ko2iblnd-select")
    parser.add_argument("driver", choices=["c", "rust"])
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--resume", action="store_true")
    arguments = parser.parse_args()
    try:
        swap_driver(arguments.driver, arguments.dry_run, arguments.resume)
    except SwapError as error:
        message = f"ko2iblnd-select: {error}."
        print_line(message, 2)
        # The terminal may have been on one of the lost networks.
        if isinstance(error, RollbackError):
            with contextlib.suppress(OSError):
                record = f"<2>{message}".encode(errors="backslashreplace")
                Path("/dev/kmsg").write_bytes(record[:MAX_LOG_BYTES] + b"\n")
        return error.exit_status
    return 0


if __name__ == "__main__":
    sys.exit(main())
