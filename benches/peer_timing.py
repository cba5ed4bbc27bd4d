"""Runs the command and its peers in turns, compares their answers, and prints the times as Markdown."""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peer_stores

Answer = dict[str, Any]

COMMAND = os.environ.get("CHUNKSCAN", str(Path(__file__).parents[1] / "target/release/chunkscan"))
MIB = 1 << 20

# A child's peak memory starts from its parent's, so a bare interpreter stands between this process and the command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak, usage.ru_inblock * 512, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class CommandFailed(SystemExit):
    """Ends the benchmark with the command's own words, unless a caller expects them."""


@dataclass(eq=False)
class About:
    """A peer's number that has rounding errors. It equals any number near enough."""

    value: float
    tolerance: float = 1e-9

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float) and math.isclose(other, self.value, rel_tol=self.tolerance)


@dataclass
class Run:
    seconds: float
    answer: Answer = field(default_factory=dict)
    peak_bytes: int = 0
    disk_bytes: int = 0  # read from the device, and not from the page cache


def run_report(
    *arguments: object, environment: dict[str, str] | None = None, status: int = 0, open_files: int | None = None
) -> Run:
    """The answer is the command's whole report. `open_files` is a hard limit, which the command cannot raise."""
    launch = [sys.executable, "-I", "-S", "-c", LAUNCHER, COMMAND, *map(str, arguments), "--json"]
    if open_files:
        launch = ["sh", "-c", f'ulimit -n {open_files} && exec "$@"', "sh", *launch]
    done = subprocess.run(launch, capture_output=True, text=True, check=False, env=environment)
    if done.returncode != status or not done.stdout:
        raise CommandFailed(f"chunkscan {arguments[0]} ended with {done.returncode}: {done.stdout}{done.stderr}")
    seconds, peak_bytes, disk_bytes = done.stderr.split()[-3:]
    return Run(float(seconds), json.loads(done.stdout), int(peak_bytes), int(disk_bytes))


def run_command(*arguments: object, environment: dict[str, str] | None = None, status: int = 0) -> Run:
    """The answer is what the report says of its first array."""
    run = run_report(*arguments, environment=environment, status=status)
    run.answer = run.answer.get("arrays", [{}])[0]
    return run


def run_function(function: Callable[..., Answer | None], *arguments: object) -> Run:
    start = time.perf_counter()
    answer = function(*arguments)
    return Run(time.perf_counter() - start, answer or {})


def require_agreement(ours: Answer, theirs: Answer) -> None:
    """On all that the other side finds, which may be less than a report holds."""
    for name, value in theirs.items():
        if isinstance(value, dict):
            require_agreement(ours[name], value)
        elif ours[name] != value:
            sys.exit(f"{name} is {ours[name]}, but the other side finds {value}")


@dataclass
class Bench:
    folder: Path
    scratch: Path
    scale: float
    runs: int

    def store(self, name: str) -> Path:
        return peer_stores.provide(self.folder, name, self.scale)

    def array(self, store: str) -> Path:
        return self.store(store) / "v"

    def cleared(self, name: str) -> Path:
        output = self.scratch / name
        shutil.rmtree(output, ignore_errors=True)
        output.unlink(missing_ok=True)
        # So that no run pays for writing out the files of the one before.
        os.sync()
        return output

    def race(self, *sides: Callable[[], Run]) -> list[Run]:
        """Each side's median time and highest peak, after one untimed turn. All must agree with the first."""
        _, *turns = [[side() for side in sides] for _ in range(self.runs + 1)]
        for ours, *others in turns:
            for other in others:
                require_agreement(ours.answer, other.answer)
        return [
            Run(
                statistics.median(run.seconds for run in runs),
                runs[0].answer,
                max(run.peak_bytes for run in runs),
                min(run.disk_bytes for run in runs),
            )
            for runs in zip(*turns, strict=True)
        ]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"


def mebibytes(count: float) -> str:
    return f"{count / MIB:.0f} MiB"


def print_line(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_row(job: str, ours: Run, other: str, theirs: Run, *notes: str) -> None:
    ratio, peak = theirs.seconds / ours.seconds, mebibytes(ours.peak_bytes) if ours.peak_bytes else ""
    times = f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}x"
    print_line(job, duration(ours.seconds), peak, other, times, *notes)


def parse_options(description: str | None, names: Collection[str], runs: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="DIR", type=Path, help="where the stores are kept")
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(names)}; the default is all")
    parser.add_argument("--scale", type=float, default=1, help="the share of the time steps to use, for a quick try")
    parser.add_argument("--runs", type=int, default=runs, help=f"measured runs of each side (default: {runs})")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above zero")
    options.names = options.names or list(names)
    return options


@contextmanager
def fresh_bench(options: argparse.Namespace) -> Iterator[Bench]:
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.folder) as scratch:
        yield Bench(options.folder.resolve(), Path(scratch).resolve(), options.scale, options.runs)
