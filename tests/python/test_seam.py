"""The verbs that report take a range of longitudes across the seam, as those that write do."""

import numpy as np
import pytest
import xarray as xr

from stores import NAN, by_path, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ACROSS = "--sel=lon=-45..20"


def globe(path, changes=None):
    """Each cell holds its longitude, from 0 to 345. The range across the seam has 315, 330, 345, 0 and 15."""
    lon = np.arange(0, 360, 15.0)
    cells = np.tile(lon, (2, 1))
    for longitude, value in (changes or {}).items():
        cells[:, lon == longitude] = value
    dataset = xr.Dataset({"v": (("y", "lon"), cells)}, {"lon": lon})
    dataset.to_zarr(path, encoding={"v": {"chunks": (1, 5)}}, write_empty_chunks=True)
    return path


@pytest.mark.parametrize("flags", [[], ["--array=v"]])
def test_scan_counts_from_the_start_of_the_range(cli, tmp_path, backend, flags):
    store = globe(tmp_path / "in.zarr", {315: NAN, 0: NAN})
    found = by_path(cli.json("scan", store, ACROSS, "--stats", "--mean", "--by=lon", *flags, "--backend", backend))["v"]
    assert (found["valid"], found["mean"], found["domain"]) == (6, 230, [[0, 2], [1, 5]])
    assert (found["profile"]["gaps"], found["profile"]["jumps"]) == ([[0, 1], [3, 4]], [])
    assert [(ends["first"], ends["last"]) for ends in found["domain_coordinates"]] == [(-30, 15)]


@pytest.mark.parametrize(("key", "status"), [("v/c/1/4", 1), ("v/c/0/0", 1), ("v/c/0/2", 0)])
def test_verify_sees_damage_on_either_side(cli, tmp_path, key, status):
    store = globe(tmp_path / "in.zarr")
    (store / key).write_bytes(b"broken")
    damaged = by_path(cli.json("verify", store, ACROSS, status=status))["v"]["damaged"]
    assert [chunk["key"] for chunk in damaged] == [key] * status


def test_verify_holds_both_sides_to_a_rule(cli, tmp_path):
    report = cli.json("verify", globe(tmp_path / "in.zarr"), ACROSS, "--by=lon", "--range=v=10..340", status=1)
    assert [(breach["rule"], breach["steps"]) for breach in report["breaches"]] == [("range", [2, 4])]


def test_diff_compares_both_sides(cli, tmp_path, backend):
    first, second = globe(tmp_path / "a.zarr"), globe(tmp_path / "b.zarr", {330: 1, 0: 1, 300: 1, 30: 1})
    found = by_path(cli.json("diff", first, second, ACROSS, "--backend", backend, status=1))["v"]
    assert (found["differing"], found["differing_region"]) == (4, [[0, 2], [1, 4]])


def test_prune_refuses(cli, tmp_path):
    store = globe(tmp_path / "in.zarr", dict.fromkeys(range(0, 360, 15), NAN))
    before = snapshot(store)
    assert "seam" in cli("prune", store, ACROSS, status=1).stderr
    assert snapshot(store) == before
