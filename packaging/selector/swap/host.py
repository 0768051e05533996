"""Running commands and printing messages."""

import contextlib
import os
import subprocess


class SwapError(Exception):
    """A failure whose message is meant for the administrator."""

    exit_status = 2


def run_command(*arguments: str, input_text: str = "") -> str:
    """Returns the standard output, or raises SwapError with both outputs."""
    try:
        result = subprocess.run(
            arguments,
            input=input_text,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
            check=False,
        )
    except OSError as error:
        raise SwapError(f"cannot run {arguments[0]}: {error.strerror}") from error
    if result.returncode != 0:
        command = " ".join(arguments[:5] if arguments[0] != "insmod" else arguments[:2])
        output = " ".join((result.stderr + result.stdout).split())
        raise SwapError(f"'{command}' failed: {output or f'exit status {result.returncode}'}")
    return result.stdout


def print_line(text: str, file_descriptor: int = 1) -> None:
    """Ignores errors, since the terminal may hang up in the middle of a swap."""
    with contextlib.suppress(OSError):
        os.write(file_descriptor, f"{text}\n".encode(errors="backslashreplace"))
