"""The speed benchmarks, beside the peers. Each prints one table of docs/speed.md.

    python benchmarks/run.py DATA [SUITE...]

DATA holds corpora/ and leaks/, as docs/speed.md describes. uv installs the peers from PyPI under benchmarks/.work.
All suites take over two hours on 2 cores, on Linux; let nothing else run meanwhile.
"""

import argparse
import compileall
import subprocess
import sys
from pathlib import Path

import growth
import interfaces
import lexical
import semantic

import hf_dedup

HERE = Path(__file__).parent


def run_script(name: str, *arguments) -> None:
    subprocess.run([sys.executable, HERE / name, *arguments], check=True)


SUITES = {
    "large": lexical.measure_large_files,
    "real": lexical.measure_real_corpora,
    "slow-peers": lexical.measure_slow_peers,
    "encoding": lambda data: run_script("encoding.py", *sorted(data.glob("corpora/alpaca_*.jsonl.gz"))),
    "default": semantic.measure_default_runs,
    "templated": semantic.measure_templated_default_run,
    "static": semantic.measure_static_model,
    "first-run": semantic.measure_first_run,
    "startup": semantic.measure_startup,
    "skeletons": interfaces.measure_skeletons,
    "interfaces": interfaces.measure_interfaces,
    "exports": interfaces.measure_exports,
    "growth": growth.measure_growth,
    "serial": growth.measure_serial_fraction,
    "memory": growth.measure_memory,
    "leaks": lambda data: run_script("leaks.py", data, "speed"),
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - set(SUITES):
    parser.error(f"there is no suite {min(unknown)}")
compileall.compile_dir(Path(hf_dedup.__file__).parent, quiet=1)  # as pip does, and as uv does for the peers
for suite in arguments.suites or SUITES:
    SUITES[suite](arguments.data.resolve())
