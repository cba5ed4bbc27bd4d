"""Measures the command's peak memory beside --max-mem, on the jobs that strain it most.

    CHUNKSCAN=target/release/chunkscan python benches/memory.py DIR [NAME ...]

DIR keeps the stores, as for peers.py. A peak is the highest resident size of the command's own process, in any run.
A job that is refused is measured at the least --max-mem that the refusal names. Each output is compared with its
source. `slow-bucket` needs s3s-fs (on the PATH, or named by $S3_SERVER).
"""

import re
from collections.abc import Callable
from functools import partial

import peer_bucket
from peer_timing import (
    MIB,
    Bench,
    CommandFailed,
    Run,
    duration,
    fresh_bench,
    mebibytes,
    parse_options,
    print_line,
    run_command,
)

SLOW_SECONDS = 0.25


def rechunk(
    title: str, store: str, limit: int, options: list[str], bench: Bench, bucket: peer_bucket.Endpoint | None = None
) -> None:
    source, allowed, least = bench.array(store), limit * MIB, ""
    parent = f"s3://{peer_bucket.BUCKET}" if bucket else bench.scratch
    endpoint = ["--endpoint", bucket.url] if bucket else []
    command = partial(run_command, environment=bucket.environment if bucket else None)

    def write(number: int) -> Run:
        return command("rechunk", source, f"{parent}/{number}.zarr", *endpoint, *options, "--max-mem", allowed)

    try:
        runs = [write(0)]
    except CommandFailed as refusal:
        if not (named := re.search(r"--max-mem (\d+)([KMG])iB .*is the least", str(refusal))):
            raise
        allowed, least = int(named[1]) << 10 * " KMG".index(named[2]), f"{named[1]} {named[2]}iB"
        runs = [write(0)]
    runs += map(write, range(1, bench.runs))
    command("diff", source, f"{parent}/0.zarr", *endpoint)
    peak, seconds = max(run.peak_bytes for run in runs), min(run.seconds for run in runs)
    print_line(title, f"{limit} MiB", least, mebibytes(peak), f"{(peak - allowed) / MIB:+.0f} MiB", duration(seconds))


def slow_bucket(bench: Bench) -> None:
    title = f"`rechunk` to a bucket with {duration(SLOW_SECONDS)} a request"
    with peer_bucket.serving_empty(bench.scratch, SLOW_SECONDS) as bucket:
        rechunk(title, "cube", 32, ["--compressor=none", "--keep-empty"], bench, bucket)


def scan(title: str, store: str, bench: Bench) -> None:
    """A scan has no --max-mem."""
    runs = [run_command("scan", bench.array(store)) for _ in range(bench.runs)]
    peak, seconds = max(run.peak_bytes for run in runs), min(run.seconds for run in runs)
    print_line(title, "", "", mebibytes(peak), "", duration(seconds))


CASES: dict[str, Callable[[Bench], None]] = {
    "idle": partial(scan, "`scan` of one small chunk", "one-chunk"),
    "slow-bucket": slow_bucket,
    "whole-shards": partial(
        rechunk, "`rechunk` from 64 MiB shards compressed as a whole", "whole-shards", 16, ["--chunks=4,256,256"]
    ),
    "blosc-zstd": partial(
        rechunk,
        "`rechunk` to Blosc-zstd level 9 on 16 threads",
        "slab",
        64,
        ["--compressor=blosc-zstd:9", "--threads=16"],
    ),
    "million-write": partial(
        rechunk,
        "`rechunk` to a shard of a million chunks",
        "million-plain",
        16,
        ["--chunks=1,2,2", "--shards=-1,-1,-1", "--keep-empty"],
    ),
    "million-read": partial(
        rechunk, "`rechunk` from a shard of a million chunks", "million-shard", 16, ["--chunks=10,200,200"]
    ),
    "million-scan": partial(scan, "`scan` of a shard of a million chunks", "million-shard"),
}


def main() -> None:
    options = parse_options(__doc__, CASES, runs=1)
    print_line("Job", "`--max-mem`", "Refused, and run at", "Peak memory", "Against the limit", "Time")
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.names:
        with fresh_bench(options) as bench:
            CASES[name](bench)


if __name__ == "__main__":
    main()
