"""`explain CORE` beside `pystack core`, and on a core of 10 GB.

Times are CPU times, the least of a few rounds. Needs the `ml` environment of tests/environments/create,
zstd, a core_pattern of `core`, and 11 GB of memory and of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from explain import EXPLAIN, cost

ENVIRONMENTS = Path(os.environ.get("FAULTLENS_TEST_ENVS", Path.home() / ".cache/faultlens-test-envs"))
ML_PYTHON = str(ENVIRONMENTS / "ml/bin/python")
CRASH = "import ctypes; ctypes.string_at(8, 4)"
PROGRAMS = {
    "plain Python": "",
    "jax and torch loaded": "import jax, torch; jax.numpy.ones(3).sum(); torch.eye(9).det()",
}
LARGE = "import numpy; rows = [numpy.arange(1 << 24) for _ in range(75)]"


def core_of(code, folder):
    command = ["sh", "-c", 'ulimit -c unlimited; exec "$@"', "sh", ML_PYTHON, "-c", f"{code}\n{CRASH}"]
    subprocess.run(command, cwd=folder, stderr=subprocess.DEVNULL)
    return next(Path(folder).glob("core*"))


def beside_pystack(name, core, rounds):
    ours = cost([*EXPLAIN, core, "--json", "-"], rounds)
    assert b"string_at" in ours.output and not json.loads(ours.output)["failures"][0]["missing"]
    print(f"{name}, {core.stat().st_size / 1e6:,.0f} MB: {ours.seconds:.2f} s, {ours.megabytes:.0f} MB")
    for options in ([], ["--native"], ["--native-all"]) if core.suffix != ".zst" else ():
        peer = cost([sys.executable, "-m", "pystack", "core", *options, core, ML_PYTHON], rounds)
        assert b"string_at" in peer.output
        figures = f"{peer.seconds:.2f} s, {peer.megabytes:.0f} MB, ratio {ours.seconds / peer.seconds:.2f}"
        print(f"  pystack core {' '.join(options)}: {figures} (at most 1)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--large", action="store_true", help="also the core of 10 GB, which must take under 300 MB"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["FAULTLENS_HOME"] = home
        for name, code in PROGRAMS.items():
            with tempfile.TemporaryDirectory() as folder:
                beside_pystack(name, core_of(code, folder), args.rounds)
        if args.large:
            beside_pystack("large", core := core_of(LARGE, home), 1)
            subprocess.run(["zstd", "-q", "-1", "--rm", core], check=True)
            beside_pystack("large, in zstd", core.with_name(f"{core.name}.zst"), 1)


if __name__ == "__main__":
    main()
