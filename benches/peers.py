"""Times chunkscan beside the tools that people use for the same jobs.

    CHUNKSCAN=target/release/chunkscan python benches/peers.py DIR [NAME ...]

DIR keeps the stores, about 2 GiB, which are written on first use. The command is timed as a whole process, and a peer
without its start-up. They take turns after one untimed run each, so the page cache is warm. Times are medians.
`numpy` needs the chunkscan package, and `remote` needs obstore and s3s-fs (on the PATH, or named by $S3_SERVER).
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import blosc2
import numpy as np
import zarr

import peer_jobs
import peer_stores
from peer_jobs import Answer

COMMAND = os.environ.get("CHUNKSCAN", str(Path(__file__).parents[1] / "target/release/chunkscan"))
MIB = 1 << 20

# A child's peak memory starts from its parent's, so a bare interpreter stands between this process and the command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Run:
    seconds: float
    answer: Answer = field(default_factory=dict)
    peak_bytes: int = 0


def run_command(*arguments: object, environment: dict[str, str] | None = None) -> Run:
    launch = [sys.executable, "-I", "-S", "-c", LAUNCHER, COMMAND, *map(str, arguments), "--json"]
    done = subprocess.run(launch, capture_output=True, text=True, check=False, env=environment)
    if done.returncode:
        sys.exit(f"chunkscan {arguments[0]} failed: {done.stderr}")
    seconds, peak_bytes = done.stderr.split()[-2:]
    return Run(float(seconds), json.loads(done.stdout).get("arrays", [{}])[0], int(peak_bytes))


def run_function(function: Callable[..., Answer | None], *arguments: object) -> Run:
    start = time.perf_counter()
    answer = function(*arguments)
    return Run(time.perf_counter() - start, answer or {})


def require_same_cells(source: Path, *copies: Any) -> None:
    original = zarr.open_array(source, mode="r")
    # In these tiles no chunk of any layout is decoded twice.
    for region in peer_jobs.tiles(original.shape, (original.shape[0], 512, 512)):
        cells = np.asarray(original[region])
        if not all(np.array_equal(cells, copy[region], equal_nan=True) for copy in copies):
            sys.exit(f"a copy of {source} differs in {region}")


@dataclass
class Bench:
    folder: Path
    scratch: Path
    scale: float
    runs: int

    def array(self, store: str) -> Path:
        return peer_stores.provide(self.folder, store, self.scale) / "v"

    def cleared(self, name: str) -> Path:
        output = self.scratch / name
        shutil.rmtree(output, ignore_errors=True)
        output.unlink(missing_ok=True)
        # So that no run pays for writing out the files of the one before.
        os.sync()
        return output

    def race(self, ours: Callable[[], Run], peer: str, theirs: Callable[[], Run]) -> str:
        _, *pairs = [(ours(), theirs()) for _ in range(self.runs + 1)]
        for our, their in pairs:
            for name, value in their.answer.items():
                if our.answer[name] != value:
                    sys.exit(f"{name} is {our.answer[name]}, but {peer} finds {value}")
        our_seconds, their_seconds = (statistics.median(pair[side].seconds for pair in pairs) for side in (0, 1))
        peak = max(our.peak_bytes for our, _ in pairs)
        memory = f"{peak / MIB:4.0f} MiB" if peak else ""
        ratio = their_seconds / our_seconds
        return f"chunkscan {our_seconds:7.3f} s {memory:8}  {peer:13} {their_seconds:7.3f} s  {ratio:6.2f}x"

    def scan(self, store: str, peer: Callable[[Path], Answer] = peer_jobs.count_empty, *options: str) -> str:
        array = self.array(store)
        return self.race(
            partial(run_command, "scan", array, *options), "tensorstore", partial(run_function, peer, array)
        )

    def export(self) -> str:
        array, blocks = self.array("ocean-zstd"), ",".join(map(str, peer_jobs.EXPORT_BLOCKS))
        line = self.race(
            lambda: run_command("export", array, self.cleared("ours.b2nd"), "--blocks", blocks),
            "python-blosc2",
            lambda: run_function(peer_jobs.export, array, self.cleared("theirs.b2nd")),
        )
        files = [self.scratch / "ours.b2nd", self.scratch / "theirs.b2nd"]
        require_same_cells(array, *(blosc2.open(str(file), mode="r") for file in files))
        ours, theirs = (file.stat().st_size / MIB for file in files)
        return f"{line}  files of {ours:.1f} and {theirs:.1f} MiB"

    def rechunk(self) -> str:
        array, edge = self.array("time-slices"), peer_jobs.SERIES_EDGE
        options = [f"--chunks=-1,{edge},{edge}", "--max-mem", "256MiB"]
        line = self.race(
            lambda: run_command("rechunk", array, self.cleared("ours.zarr"), *options),
            "tensorstore",
            lambda: run_function(peer_jobs.rechunk, array, self.cleared("theirs.zarr")),
        )
        require_same_cells(array, *(zarr.open_array(self.scratch / name) for name in ("ours.zarr", "theirs.zarr")))
        return line

    def numpy(self) -> str:
        """All NaN, so that no chunk can be left early."""
        import chunkscan

        layout = peer_stores.Layout()
        cells = np.full(peer_stores.scaled(layout.shape, self.scale), np.nan, np.float32)
        return self.race(
            partial(run_function, lambda: {"empty": chunkscan.scan(cells, chunks=layout.chunks).arrays[0].empty}),
            "NumPy",
            partial(run_function, peer_jobs.count_empty_in_memory, cells, layout.chunks),
        )

    def remote(self) -> str:
        import peer_bucket

        with peer_bucket.serving(self.array("ocean-zstd"), self.scratch) as bucket:
            traffic: dict[str, str] = {}

            def ours() -> Run:
                run = run_command("scan", bucket.url, "--endpoint", bucket.proxy.url, environment=bucket.environment)
                traffic["chunkscan"] = bucket.take_traffic()
                return run

            def theirs() -> Run:
                run = run_function(bucket.count_empty_with_dask)
                traffic["Dask"] = bucket.take_traffic()
                return run

            line = self.race(ours, "Dask", theirs)
        return f"{line}  " + "; ".join(f"{client} {moved}" for client, moved in traffic.items())


JOBS: dict[str, Callable[[Bench], str]] = {
    "scan-zstd": lambda bench: bench.scan("ocean-zstd"),
    "scan-lz4": lambda bench: bench.scan("ocean-lz4"),
    "scan-raw": lambda bench: bench.scan("ocean-raw"),
    "scan-sharded": lambda bench: bench.scan("ocean-sharded"),
    "scan-small": lambda bench: bench.scan("small-chunks"),
    "domain": lambda bench: bench.scan("ocean-zstd", peer_jobs.find_domain, "--domain"),
    "stats-zstd": lambda bench: bench.scan("ocean-zstd", peer_jobs.find_statistics, "--stats"),
    "stats-lz4": lambda bench: bench.scan("ocean-lz4", peer_jobs.find_statistics, "--stats"),
    "export": Bench.export,
    "rechunk": Bench.rechunk,
    "numpy": Bench.numpy,
    "remote": Bench.remote,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="DIR", type=Path, help="where the stores are kept")
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(JOBS)}; the default is all")
    parser.add_argument("--scale", type=float, default=1, help="the share of the time steps to use, for a quick try")
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each side (default: 5)")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above zero")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or JOBS:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.folder) as scratch:
            bench = Bench(options.folder.resolve(), Path(scratch).resolve(), options.scale, options.runs)
            print(f"{name:13} {JOBS[name](bench)}", flush=True)


if __name__ == "__main__":
    main()
