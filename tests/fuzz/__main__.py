"""Fuzzes the parsers, one after another. Inputs, logs and findings are kept in build/fuzz."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.targets import TARGETS

_DIRECTORY = Path("build/fuzz")
_ENGINE = (sys.executable, "-m", "tests.fuzz.engine")
_HANG_SECONDS = 10


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--seconds", type=int, default=180, help="for each target (default: 180)")
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    passed = [_fuzz(name, arguments.seconds) for name in arguments.target or TARGETS]
    return 0 if all(passed) else 1


def _fuzz(name, seconds):
    directory = _DIRECTORY / name
    _prepare(directory, TARGETS[name])
    flags = {
        "max_total_time": seconds,
        "max_len": TARGETS[name].most_bytes,
        "timeout": _HANG_SECONDS,
        "dict": directory / "words",
        "artifact_prefix": f"{directory}/",
        "print_final_stats": 1,
    }
    command = [*_ENGINE, name, directory / "corpus", *(f"-{k}={v}" for k, v in flags.items())]
    print(f"{name}: ", end="", flush=True)
    with (directory / "log").open("w") as log:
        status = subprocess.call(command, stdout=log, stderr=log, timeout=2 * seconds + 120)
    output = (directory / "log").read_text(errors="replace")
    if status == 0 and (runs := re.search(r"number_of_executed_units: (\d+)", output)):
        print(f"no finding in {int(runs[1]):,} inputs")
        return True
    print(f"FAILED, see {directory / 'log'}")
    if finding := re.search(r"Test unit written to (\S+)", output):
        print(f"  Replay it, then make it a test: {' '.join(_ENGINE)} {name} {finding[1]}")
    return False


def _prepare(directory, target):
    (directory / "corpus").mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(target.samples):
        (directory / "corpus" / f"sample-{index}").write_bytes(sample)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    (directory / "words").write_text("".join(f'"{each}"\n' for each in escaped))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
