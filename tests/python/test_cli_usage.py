"""Exit 2 is for what the arguments alone show to be wrong, and exit 1 for a job that fails."""

import pytest

import stores

WRONG_USAGE = [
    "",
    "polish a.zarr",
    "scan",
    "scan a.zarr --empty soup",
    "scan a.zarr --list all",
    "scan a.zarr --backend tpu",
    "scan a.zarr --threads 0",
    "prune a.zarr --stats",
    "plan",
    "plan --shape 4,4",
    "plan --shape 4,x --dtype f4",
    "plan --shape 4 --dtype f3",
    "plan a.zarr --shape 4 --dtype f4",
    "plan --shape 4,4 --dtype f4 --chunks 2",
    "plan --shape 4,4 --dtype f4 --chunks x=2",
    "rechunk a.zarr",
    "rechunk a.zarr b.zarr --chunks 0",
    "rechunk a.zarr b.zarr --chunks=-2",
    "rechunk a.zarr b.zarr --chunks 2,x=2",
    "rechunk a.zarr b.zarr --chunks x=2,x=3",
    "rechunk a.zarr b.zarr --chunks 99999999999999999999",
    "rechunk a.zarr b.zarr --chunks 2 --max-mem lots",
    "rechunk a.zarr b.zarr --chunks 2 --zarr-format 4",
    "rechunk a.zarr b.zarr --chunks 2 --fill-value soup",
    "consolidate a.zarr",
    "consolidate --output b.zarr",
    "consolidate a.zarr@-1 --output b.zarr",
    "consolidate a.zarr@1,,2 --output b.zarr",
    "export a.zarr",
    "export a.zarr b.b2nd --blocks x",
]
FAILED_JOBS = [
    "scan absent.zarr",
    "scan a.zarr --backend gpu --adapter no-such-adapter",
    "plan a.zarr --chunks 2,2",
    "rechunk a.zarr a.zarr --chunks 2",
    "rechunk a.zarr b.zarr --chunks 2 --max-mem 1",
    "rechunk a.zarr b.zarr --chunks 2 --shards 2,2",
    "export a.zarr b.b2nd --chunks 18446744073709551615",
]


@pytest.mark.parametrize(("line", "status"), [(line, 2) for line in WRONG_USAGE] + [(line, 1) for line in FAILED_JOBS])
def test_exit_code(cli, tmp_path, line, status):
    before = stores.snapshot(stores.write(tmp_path / "a.zarr", [1, 0], (1,), 0).parent)
    assert cli(*line.split(), status=status, cwd=tmp_path).stderr != ""
    assert stores.snapshot(tmp_path) == before


@pytest.mark.parametrize("flags", ["--chunks -1", "--chunks 1 --shards -1", "--chunks 1 --fill-value -9"])
def test_a_negative_value_needs_no_equals_sign(cli, tmp_path, flags):
    stores.write(tmp_path / "a.zarr", [1, 0], (1,), 0)
    cli("rechunk", "a.zarr", "b.zarr", *flags.split(), cwd=tmp_path)
    assert stores.read(tmp_path / "b.zarr").tolist() == [1, 0]
