"""Each verb on a small input, where only its fixed costs count: as a command, and as a call from Python."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from peer_timing import Bench, Run, duration, print_line, run_function, run_report

EXAMPLES = Path(__file__).parents[1] / "examples"
SAMPLE, DAYS = EXAMPLES / "sample.zarr", EXAMPLES / "days/*.nc"


def small_inputs(bench: Bench) -> None:
    import chunkscan

    store, file = bench.scratch / "out.zarr", bench.scratch / "out.b2nd"
    verbs: list[tuple[list[object], Callable[[], object]]] = [
        (["scan", SAMPLE, "--mean"], lambda: chunkscan.scan(SAMPLE, mean=True)),
        (["verify", SAMPLE], lambda: chunkscan.verify(SAMPLE)),
        (["diff", DAYS, DAYS], lambda: chunkscan.diff(DAYS, DAYS)),
        (["fingerprint", SAMPLE], lambda: chunkscan.fingerprint(SAMPLE)),
        (["prune", SAMPLE, "--dry-run"], lambda: chunkscan.prune(SAMPLE, dry_run=True)),
        (["plan", SAMPLE, "--try=zstd"], lambda: chunkscan.plan(SAMPLE, trials="zstd")),
        (["rechunk", DAYS, store, "--chunks=auto"], lambda: chunkscan.rechunk(DAYS, store, chunks="auto")),
        (["concat", DAYS, "--output", store], lambda: chunkscan.concat(DAYS, store)),
        (
            ["reduce", DAYS, store, "--over=time", "--op=mean"],
            lambda: chunkscan.reduce(DAYS, store, over="time", op="mean"),
        ),
        (["pyramid", DAYS, store, "--levels=3"], lambda: chunkscan.pyramid(DAYS, store, levels=3)),
        (["export", SAMPLE / "sst", file], lambda: chunkscan.export(SAMPLE / "sst", file)),
    ]

    def afresh(run: Callable[[], Run]) -> Run:
        for output in (store, file):
            bench.cleared(output.name)
        return Run(run().seconds)

    def without_answer(call: Callable[[], object]) -> None:
        call()

    for words, call in verbs:
        sides = partial(run_report, *words), partial(run_function, without_answer, call)
        command, python = bench.race(*(partial(afresh, side) for side in sides))
        print_line(f"`{words[0]}`", duration(command.seconds), duration(python.seconds))
