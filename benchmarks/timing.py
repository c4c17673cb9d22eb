"""Time whole processes, create the peers' environments, and print Markdown tables."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

WORK = Path(__file__).parent / ".work"
PEERS = Path(__file__).parent / "peers"
HF_DEDUP = Path(sys.executable).with_name("hf-dedup")
NO_CACHE = {"HF_DEDUP_CACHE_GB": "0"}
POLL_SECONDS = 0.1


class Timing(NamedTuple):
    seconds: float
    private_gb: float = 0  # the peak of resident memory that no file backs
    finished: bool = True


def get_private_bytes(process: psutil.Process) -> int:
    """Return the resident memory of `process` that no file backs."""
    memory = process.memory_info()
    return memory.rss - memory.shared


def time_command(*command, timeout: float = float("inf"), **environment: str) -> Timing:
    """Run `command` to completion, or kill it and its children after `timeout` seconds."""
    os.sync()  # or this command would share the machine with the writing of the last one's output
    with tempfile.TemporaryFile() as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment)
        has_exited = threading.Event()
        threading.Thread(target=lambda: (process.wait(), has_exited.set())).start()
        while not has_exited.wait(POLL_SECONDS):
            with suppress(psutil.Error):
                peak = max(peak, get_private_bytes(process))
            if time.perf_counter() - started > timeout:
                for child in (*process.children(recursive=True), process):
                    with suppress(psutil.Error):
                        child.kill()
        seconds = time.perf_counter() - started
        if process.wait() and seconds <= timeout:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-3000:].decode(errors='replace')}")
    return Timing(seconds, peak / 1e9, seconds <= timeout)


def get_empty_path(name: str) -> Path:
    """Return the path `name` in the work directory, after deleting whatever is there."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def time_clean(data: Path, *options, **environment: str) -> Timing:
    """Time `hf-dedup clean` from the file `data` to the directory WORK/out."""
    return time_command(HF_DEDUP, "clean", data, "-o", get_empty_path("out"), *options, **environment)


def create_peer_environment(name: str, *packages: str) -> Path:
    """Install `packages` in an environment of their own, and return its interpreter."""
    python = WORK / "environments" / name / "bin/python"
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, python.parent.parent], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python, *packages], check=True)
    return python


def print_header(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")


def print_row(*cells) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
