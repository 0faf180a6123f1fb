"""Runs a command with the module, and says so if that never became active."""

from __future__ import annotations

import argparse
import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .preload import Preload

FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
PASSED_ON = FROM_KEYBOARD | {signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
SI_KERNEL, PR_SET_PDEATHSIG = 0x80, 1  # as in Linux's headers
NOT_RUNNABLE, NOT_FOUND = 126, 127  # as in a shell


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "swiglu run [--pack] [--exact] -- COMMAND [ARGUMENT...]"
    add = parser.add_argument
    add("--pack", action="store_true", help="copy all weights into our layout, in private memory")
    add("--exact", action="store_true", help="keep activations in f32, which is slower")
    add("command", nargs=argparse.REMAINDER, help="such as llama-server -m model.gguf")


def supervise(command: list[str], environment: dict[str, str]) -> int:
    """Gives the command's exit status, or minus the signal that ended it."""
    awaited = PASSED_ON | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it came ignored, the status would be lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare() -> None:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # which we cannot pass on
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    while child.poll() is None:
        received = signal.sigwaitinfo(awaited)
        # The terminal tells the command too, and llama.cpp takes a second Ctrl-C for "quit now".
        was_typed = received.si_signo in FROM_KEYBOARD and received.si_code == SI_KERNEL
        if received.si_signo in PASSED_ON and not was_typed:
            child.send_signal(received.si_signo)
    return child.returncode


def die_of(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would replace the command's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)


def main(options: argparse.Namespace) -> None:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise ValueError("name a command, as in: swiglu run -- llama-cli -m model.gguf")
    flags = {"SWIGLU_GGML_PACK": options.pack, "SWIGLU_GGML_EXACT": options.exact}
    environment = {**os.environ, **{name: "1" for name, is_set in flags.items() if is_set}}
    with tempfile.TemporaryDirectory(prefix="swiglu-") as folder:
        preload = Preload(Path(folder), environment)
        try:
            status = supervise(command, {**environment, **preload.variables})
        except OSError as error:
            print(f"swiglu: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
            sys.exit(NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE)
        # A service can outlast its file, since old ones are cleaned from /tmp.
        if preload.status.exists() and (reason := preload.why_inactive()):
            print(f"swiglu: never active in {command[0]}: {reason}", file=sys.stderr, flush=True)
    if status < 0:
        die_of(-status)
    sys.exit(status if status >= 0 else 128 - status)  # A container's first process survives.
