"""Times chunkscan beside the tools that people use for the same jobs, and beside itself under other conditions.

    CHUNKSCAN=target/release/chunkscan python benches/peers.py DIR [NAME ...]

DIR keeps the stores, about 5 GiB, which are written on first use. The command is timed as a whole process, and a peer
without its start-up. They take turns after one untimed run each, so the page cache is warm. Times are medians, and a
ratio is the other side's time over chunkscan's.

It needs the chunkscan package. `remote` needs s3s-fs (on the PATH, or named by $S3_SERVER), `months` cdo, `convert`
nccopy, `floor` a C compiler, `fronts` cargo, and `cold` Linux and DIR on a disk.
"""

from collections.abc import Callable

import peer_checks as checks
import peer_conditions as conditions
import peer_fronts as fronts
import peer_jobs as jobs
import peer_outputs as outputs
import peer_races as races
from peer_epochs import epoch
from peer_timing import Bench, fresh_bench, parse_options

Jobs = dict[str, Callable[[Bench], None]]

BESIDE_PEERS: Jobs = {
    "scan-zstd": races.scan("`scan`, zstd", "ocean-zstd"),
    "scan-lz4": races.scan("`scan`, Blosc-LZ4", "ocean-lz4"),
    "scan-raw": races.scan("`scan`, uncompressed", "ocean-raw"),
    "scan-sharded": races.scan("`scan`, zstd in shards, chunks of 4x128x128", "ocean-sharded"),
    "scan-small": races.scan("`scan`, zstd, chunks of 1x64x64", "small-chunks"),
    "domain": races.scan("`scan --domain`, zstd", "ocean-zstd", jobs.find_domain, "--domain"),
    "stats-zstd": races.scan("`scan --stats`, zstd", "ocean-zstd", jobs.find_statistics, "--stats"),
    "stats-lz4": races.scan("`scan --stats`, Blosc-LZ4", "ocean-lz4", jobs.find_statistics, "--stats"),
    "mean-zstd": races.scan("`scan --mean`, zstd", "ocean-zstd", jobs.find_mean, "--mean"),
    "mean-lz4": races.scan("`scan --mean`, Blosc-LZ4", "ocean-lz4", jobs.find_mean, "--mean"),
    "quantiles": races.scan(
        "`scan --quantiles`, three levels, zstd", "ocean-zstd", jobs.find_quantiles, races.QUANTILES
    ),
    "gaps": races.scan("`scan --by time`, zstd", "ocean-gaps", jobs.find_gaps, "--by=time"),
    "steps": races.scan("`scan --by time --stats`, zstd", "ocean-gaps", jobs.find_steps, "--by=time", "--stats"),
    "stats-image": races.scan("`scan --stats`, image", "image", jobs.find_statistics, "--stats"),
    "mean-wide": races.scan("`scan --mean`, float64", "wide", jobs.find_mean, "--mean"),
    "verify": checks.verify,
    "fingerprint": checks.fingerprint,
    "prune": checks.prune,
    "diff": races.diff,
    "diff-within": checks.diff_within,
    "scan-netcdf": races.scan_netcdf("`scan`, netCDF-4 with deflate", jobs.count_empty),
    "stats-netcdf": races.scan_netcdf("`scan --stats`, netCDF-4 with deflate", jobs.find_statistics, "--stats"),
    "steps-files": races.scan_files,
    "export": races.export,
    "rechunk": races.rechunk,
    "convert": outputs.convert,
    "average": outputs.reduce("`reduce`, mean over time", "ocean-zstd", "mean", outputs.mean_of_valid),
    "projection": outputs.reduce("`reduce`, maximum of the image", "image", "max", lambda cells: cells.max(0)),
    "months": outputs.months,
    "pyramid": outputs.pyramid,
    "consolidate": outputs.consolidate,
    "concat": races.concat,
    "append": races.append,
    "read": races.read,
    "gather-small": races.gather("zstd, chunks of 1x64x64", "small-chunks"),
    "gather-sharded": races.gather("zstd in shards, chunks of 4x128x128", "ocean-sharded"),
    "tiles-raw": races.tiles("uncompressed", "ocean-raw"),
    "tiles-lz4": races.tiles("Blosc-LZ4", "ocean-lz4"),
    "tiles-zstd": races.tiles("zstd", "ocean-zstd"),
    "epoch": epoch("on the grid", "ocean-zstd"),
    "epoch-straddling": epoch("across chunks", "ocean-zstd", shift=32),
    "epoch-sharded": epoch("shards", "ocean-sharded"),
    "epoch-remote": epoch("S3", "ocean-zstd", is_remote=True),
    "numpy": races.numpy,
    "remote": races.remote,
}

UNDER_CONDITIONS: Jobs = {
    "cold": conditions.cold,
    "plate": conditions.plate_on_disk,
    "plate-bucket": conditions.plate_on_bucket,
    "floor": conditions.floor,
    "rechunk-memory": conditions.rechunk_memory,
    "rechunk-scaling": conditions.rechunk_scaling,
    "append-scaling": conditions.append_scaling,
    "many-inputs": conditions.many_inputs,
}

THROUGH_EACH_FRONT: Jobs = {"fronts": fronts.compare}

TABLES = {
    "| Job | Time | Memory | Peer | Ratio |\n|---|--:|--:|---|--:|": BESIDE_PEERS,
    "| Job | Time | Memory | Beside | Ratio | Notes |\n|---|--:|--:|---|--:|---|": UNDER_CONDITIONS,
    "| Verb | Small: command | Python | Rust | Large: command | Python | Rust |\n|---"
    + "|--:" * 6
    + "|": THROUGH_EACH_FRONT,
}


def main() -> None:
    options = parse_options(__doc__, BESIDE_PEERS | UNDER_CONDITIONS | THROUGH_EACH_FRONT, runs=3)
    for header, table in TABLES.items():
        if chosen := [table[name] for name in options.names if name in table]:
            print(header, flush=True)
            for job in chosen:
                with fresh_bench(options) as bench:
                    job(bench)
            print()


if __name__ == "__main__":
    main()
