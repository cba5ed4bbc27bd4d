"""Each verb as a command, from Python and from Rust: on a small input, where fixed costs count, and on a large one."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from peer_timing import Bench, Run, duration, print_line, run_function, run_report

ROOT = Path(__file__).parents[1]


@dataclass
class Inputs:
    store: Path
    array: Path
    files: Path


@dataclass
class Verb:
    words: list[object]
    call: Callable[[], object]
    output: Path


def verbs(inputs: Inputs, scratch: Path) -> dict[str, Verb]:
    """`verbs.rs` has the same calls."""
    import chunkscan

    store, array, files = inputs.store, inputs.array, inputs.files
    out, b2nd = scratch / "out.zarr", scratch / "out.b2nd"
    verb = partial(Verb, output=out)
    return {
        "scan": verb([store, "--mean"], lambda: chunkscan.scan(store, mean=True)),
        "verify": verb([store], lambda: chunkscan.verify(store)),
        "diff": verb([files, files], lambda: chunkscan.diff(files, files)),
        "fingerprint": verb([store], lambda: chunkscan.fingerprint(store)),
        "prune": verb([store, "--dry-run"], lambda: chunkscan.prune(store, dry_run=True)),
        "plan": verb([store, "--try=zstd"], lambda: chunkscan.plan(store, trials="zstd")),
        "rechunk": verb([files, out, "--chunks=auto"], lambda: chunkscan.rechunk(files, out, chunks="auto")),
        "concat": verb([files, "--output", out], lambda: chunkscan.concat(files, out)),
        "reduce": verb(
            [files, out, "--over=time", "--op=mean"], lambda: chunkscan.reduce(files, out, over="time", op="mean")
        ),
        "pyramid": verb([files, out, "--levels=3"], lambda: chunkscan.pyramid(files, out, levels=3)),
        "export": Verb([array, b2nd], lambda: chunkscan.export(array, b2nd), b2nd),
    }


def durations(bench: Bench, name: str, inputs: Inputs) -> list[str]:
    verb = verbs(inputs, bench.scratch)[name]

    def from_python() -> None:
        verb.call()

    def from_rust() -> Run:
        operands = [inputs.store, inputs.array, inputs.files, verb.output]
        cargo = ["cargo", "bench", "--quiet", "--locked", "--bench", "verbs", "--", name, *map(str, operands)]
        return Run(float(subprocess.check_output(cargo, cwd=ROOT)))

    def afresh(run: Callable[[], Run]) -> Run:
        bench.cleared(verb.output.name)
        return Run(run().seconds)

    fronts = [partial(run_report, name, *verb.words), partial(run_function, from_python), from_rust]
    return [duration(run.seconds) for run in bench.race(*(partial(afresh, front) for front in fronts))]


def compare(bench: Bench) -> None:
    sample = ROOT / "examples/sample.zarr"
    small = Inputs(sample, sample / "sst", ROOT / "examples/days/*.nc")
    large = Inputs(bench.store("ocean-zstd"), bench.array("ocean-zstd"), bench.store("daily-files") / "*.nc")
    for name in verbs(small, bench.scratch):
        print_line(f"`{name}`", *durations(bench, name, small), *durations(bench, name, large))
