"""Programs, processes and CPUs."""

import argparse
import ctypes
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "corelog"
PATIENCE_S = 300

Command = Sequence[str | Path]
Json = dict[str, Any]


class Failure(Exception):
    """Its message is all that the user needs to see."""


class Cpus(NamedTuple):
    broker: int
    load: int


def run_main(main: Callable[[], None]) -> int:
    # Either signal unwinds the stack, which stops the brokers and deletes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (Failure, OSError) as error:
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def add_machine_options(parser: argparse.ArgumentParser) -> None:
    allowed = sorted(os.sched_getaffinity(0))

    def pair(text: str) -> Cpus:
        cpus = Cpus(*map(int, text.split(",")))
        if cpus.broker == cpus.load or not set(cpus) <= set(allowed):
            raise argparse.ArgumentTypeError(f"two different CPUs out of {allowed} are needed")
        return cpus

    parser.add_argument(
        "--cpus",
        type=pair,
        default=f"{allowed[0]},{allowed[len(allowed) > 1]}",
        metavar="BROKER,LOAD",
        help="the CPU of the broker and that of the load (default: %(default)s)",
    )
    parser.add_argument(
        "--data-dir",
        type=Path,
        default=ROOT / "target",
        metavar="DIR",
        help="a directory on the disk to measure; what is put there is removed (default: target)",
    )


def run(command: Command, text: str = "", *, show_progress: bool = False) -> str:
    """Runs a program to its end with `text` as input, requires success and returns its output."""
    shown = shlex.join(map(str, command))
    try:
        done = subprocess.run(
            command,
            input=text,
            stdout=subprocess.PIPE,
            stderr=None if show_progress else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=None if show_progress else PATIENCE_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{shown} did not end within {PATIENCE_S} s") from None
    if done.returncode != 0:
        raise Failure(f"{shown} ended with {done.returncode}:\n{(done.stderr or '')[-2000:]}")
    return done.stdout


def pinned(cpus: Sequence[int], command: Command) -> Command:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]


def corelog_binary() -> Path:
    if named := os.environ.get("CORELOG_BIN"):
        if not os.access(named, os.X_OK):
            raise Failure(f"CORELOG_BIN is {named!r}, which is not a program")
        return Path(named).resolve()
    build = ["cargo", "build", "--release", "--locked", f"--manifest-path={ROOT / 'Cargo.toml'}"]
    messages = run([*build, "--message-format=json-render-diagnostics"], show_progress=True)
    return Path(
        next(filter(None, (json.loads(it).get("executable") for it in messages.split("\n"))))
    )


def wait_until(what: str, is_true: Callable[[], object], pause_s: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not is_true():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(pause_s)


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, including those that have ended."""
    clock = ctypes.c_int()
    if code := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(code, os.strerror(code))
    return time.clock_gettime(clock.value)


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
