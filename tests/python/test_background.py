"""A fill value of zero that nothing declares missing is valid, but no data."""

import h5py
import numpy as np
import pytest
import zarr

import chunkscan
from netcdf_files import add, create
from stores import CHUNKS, NAN, SHAPE, by_path, chunk_slices, metadata, read, statistics, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LAYOUTS = {
    "dense": {},
    "absent-chunks": {"dense": False},
    "shards": {"dense": False, "shards": (4, 8, 12)},
    "v2": {"dense": False, "zarr_format": 2},
}
SELECTIONS = {"whole": np.s_[0:5, 0:13, 0:17], "box": np.s_[1:4, 2:11, 3:16], "no-data": np.s_[3:4, 0:4, 0:6]}


def rain(dtype):
    """Step 0 is dry. In floats, NaN lies beside data and beside zeros, and fills a chunk and step 3."""
    cells = np.zeros(SHAPE, dtype)
    lowest = -3 if cells.dtype.kind in "if" else 0
    cells[1:3, 3:9, 5:13] = np.random.default_rng(3).integers(lowest, 9, (2, 6, 8))
    cells[4, 12, 16] = 1
    if cells.dtype.kind == "f":
        cells[0, 0, 1] = cells[1, 4, 6] = cells[3] = cells[:2, 8:12, :6] = NAN
    return cells


def extremes(values):
    return (values.min(), values.max()) if values.size else (None, None)


def isel(where):
    return "--isel=" + ",".join(f"{axis}={part.start}:{part.stop}" for axis, part in enumerate(where))


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize(
    ("dtype", "layout"), [*(("f4", name) for name in LAYOUTS), ("i2", "shards"), ("u8", "v2"), ("?", "absent-chunks")]
)
def test_counts_and_profiles_are_numpys(cli, tmp_path, backend, dtype, layout, selection):
    cells, where = rain(dtype), SELECTIONS[selection]
    store = write(tmp_path / "in.zarr", cells, fill=0, **LAYOUTS[layout])
    [found] = cli.json("scan", store, "--stats", "--by=0", isel(where), "--backend", backend)["arrays"]

    selected = np.zeros(SHAPE, bool)
    selected[where] = True
    valid = selected & (cells == cells)
    data = valid & (cells != 0)
    assert (found["background"], found["missing"]) == (0, ["NaN"] if dtype == "f4" else [])
    assert (found["valid"], found["min"], found["max"]) == (valid.sum(), *extremes(cells[valid]))
    assert found["domain"] == ([[axis.min(), axis.max() + 1] for axis in np.nonzero(data)] if data.any() else None)
    steps, profile = range(where[0].start, where[0].stop), found["profile"]
    assert [step for run in profile["gaps"] for step in range(*run)] == [n for n in steps if not data[n].any()]
    assert profile["valid"] == [valid[step].sum() for step in steps]
    expected = [extremes(cells[step][valid[step]]) for step in steps]
    assert list(zip(profile["min"], profile["max"], strict=True)) == expected


@pytest.mark.parametrize("selection", ["whole", "box"])
@pytest.mark.parametrize(("dtype", "layout"), [("f4", "dense"), ("f8", "shards"), ("i2", "v2"), ("?", "absent-chunks")])
def test_statistics_are_numpys(cli, tmp_path, backend, dtype, layout, selection):
    cells, where, levels = rain(dtype), SELECTIONS[selection], [0, 0.01, 0.5, 0.97, 1]
    store = write(tmp_path / "in.zarr", cells, fill=0, **LAYOUTS[layout])
    flags = ["--mean", "--by=0", "--histogram=7", "--quantiles", ",".join(map(str, levels)), "--backend", backend]
    [found] = cli.json("scan", store, isel(where), *flags)["arrays"]

    steps = [step[step == step].astype("f8") for step in cells[where]]
    values = np.concatenate(steps)
    counts, edges = np.histogram(values, 7)
    assert (found["mean"], found["std"]) == pytest.approx((values.mean(), values.std()), rel=1e-12)
    assert found["histogram"] == {"edges": edges.tolist(), "counts": counts.tolist(), "below": 0, "above": 0}
    assert found["quantiles"]["values"] == pytest.approx(np.quantile(values, levels), rel=1e-12)
    means = [step.mean() if step.size else NAN for step in steps]
    np.testing.assert_allclose(np.array(found["profile"]["mean"], "f8"), means, rtol=1e-12)


def test_a_histogram_that_starts_above_zero_counts_the_background_below(cli, tmp_path, backend):
    store = write(tmp_path / "in.zarr", np.array([0, 0, 0, 0, 2, NAN, 0, 3], "f4"), (2,), 0, dense=False)
    [found] = cli.json("scan", store, "--histogram=2:1..4", "--backend", backend)["arrays"]
    assert found["histogram"] == {"edges": [1, 2.5, 4], "counts": [1, 1], "below": 5, "above": 0}


@pytest.mark.parametrize("depth", [[], ["--domain"], ["--stats"]])
def test_chunks_of_zeros_and_nan_are_empty(cli, tmp_path, backend, depth):
    cells = rain("f4")
    store = write(tmp_path / "in.zarr", cells, fill=0)
    [found] = cli.json("scan", store, "--list=empty", *depth, "--backend", backend)["arrays"]
    grid = list(chunk_slices(SHAPE, CHUNKS))
    assert found["listed"] == [index for index, where in grid if not np.nan_to_num(cells[where]).any()]
    assert found["prunable"] == sum(not cells[where].any() for _, where in grid)


@pytest.mark.parametrize(
    ("options", "rule", "expected"),
    [
        ({}, "auto", (0, 4, 1)),
        ({}, "fill", (None, 1, 1)),
        ({}, "nan", (None, 4, 0)),
        ({"attributes": {"missing_value": 0}}, "auto", (None, 1, 1)),
        ({"attributes": {"_FillValue": -1}}, "auto", (None, 4, 0)),
        ({"zarr_format": 2}, "auto", (0, 4, 1)),
        ({"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": ["x"]}}, "auto", (None, 1, 1)),
    ],
)
def test_what_makes_zeros_background(cli, tmp_path, options, rule, expected):
    store = write(tmp_path / "in.zarr", np.array([0, 0, 6, 0], "i4"), (2,), 0, **options)
    [found] = cli.json("scan", store, "--stats", "--empty", rule)["arrays"]
    assert (found["background"], found["valid"], found["empty"]) == expected


def test_a_level_of_an_image_has_background_also_when_it_is_opened_directly(cli, tmp_path):
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1.0, 1.0]}]}
    axes = [{"name": name, "type": "space"} for name in "yx"]
    image = tmp_path / "image.zarr"
    zarr.create_group(image, zarr_format=2).attrs["multiscales"] = [
        {"version": "0.4", "axes": axes, "datasets": [level]}
    ]
    for name in ["0", "unlisted"]:
        write(
            image / name, np.eye(3, dtype="u2"), (2, 2), 0, zarr_format=2, attributes={"_ARRAY_DIMENSIONS": ["y", "x"]}
        )
    assert statistics(cli, image) == {"0": (9, 0, 1), "unlisted": (3, 1, 1)}
    assert statistics(cli, image / "0") == {"": (9, 0, 1)}
    assert statistics(cli, image / "unlisted") == {"": (3, 1, 1)}
    cli("rechunk", image / "0", tmp_path / "v3.zarr", "--zarr-format=3")
    assert statistics(cli, tmp_path / "v3.zarr") == {"": (9, 0, 1)}


def test_a_zero_that_an_hdf5_writer_chose_stays_missing_through_conversions(cli, tmp_path):
    source, first, second = tmp_path / "in.h5", tmp_path / "first.zarr", tmp_path / "second.zarr"
    with h5py.File(source, "w") as file:
        file.create_dataset("chosen", data=np.array([0, 4, 0, 8], "i2"), fillvalue=0)
        file.create_dataset("unset", data=np.array([0, 4, 0, 8], "i2"))
    cli("rechunk", source, first)
    cli("rechunk", first, second, "--chunks=1")
    for store in [source, first, second]:
        assert statistics(cli, store) == {"chosen": (2, 4, 8), "unset": (4, 0, 8)}
    assert metadata(second / "chosen")["chunkscan"] == {"must_understand": False, "fill_is_marker": True}
    assert cli.json("diff", source, second)["warnings"] == []


@pytest.mark.parametrize("flags", [[], ["--fill-value=masked"]])
def test_unwritten_netcdf_cells_are_missing_beside_a_missing_value(cli, tmp_path, flags):
    with create(tmp_path / "in.nc", x=6) as file:
        add(file, "v", ["x"], np.array([3, -1, 5], "i2"), missing_value=np.int16(-1))
    cli("rechunk", tmp_path / "in.nc", tmp_path / "out.zarr", *flags)
    assert statistics(cli, tmp_path / "in.nc") == statistics(cli, tmp_path / "out.zarr") == {"v": (2, 3, 5)}
    assert statistics(cli, tmp_path / "in.nc", "--empty=cf") == {"v": (5, -32767, 5)}


def showers(path):
    """A dry step, one that is mostly NaN, and two with a little rain."""
    cells = np.zeros((4, 8), "f4")
    cells[0, 0], cells[2], cells[2, 1], cells[3, 7] = 2, NAN, 3, 4
    return write(path, cells, (1, 4), 0, dense=False)


def breaches(report):
    return [(breach["rule"], breach["steps"]) for breach in report["breaches"]]


def test_verify_counts_background_as_valid_but_not_as_data(cli, tmp_path, backend):
    verify = ["verify", showers(tmp_path / "in.zarr"), "--backend", backend]
    report = cli.json(*verify, "--by=0", "--min-valid=90%", "--range=0..4", status=1)
    assert sorted(breaches(report)) == [("gap", [1, 2]), ("min_valid", [2, 3])]
    assert "background" in next(each["reason"] for each in report["breaches"] if each["rule"] == "gap")
    report = cli.json(*verify, "--by=0", "--range=1..", status=1)
    assert sorted(breaches(report)) == [("gap", [1, 2]), ("range", [0, 2]), ("range", [3, 4])]
    assert breaches(cli.json(*verify, "--range=1..", status=1)) == [("range", None)]
    assert breaches(cli.json(*verify, "--range=1..", "--empty=fill")) == []


def test_damaged_cells_are_not_taken_for_background(cli, tmp_path, backend):
    store = write(tmp_path / "in.zarr", np.arange(1, 13, dtype="f4").reshape(3, 4), (1, 2), 0)
    (store / "c/1/0").write_bytes(b"not zstd")
    for flags in [[], ["--by=0", "--min-valid=1"]]:
        report = cli.json("verify", store, "--range=1..12", *flags, "--backend", backend, status=1)
        assert ([chunk["key"] for chunk in by_path(report)[""]["damaged"]], breaches(report)) == (["c/1/0"], [])


def test_a_patch_needs_data_and_counts_background_as_valid(tmp_path, backend):
    array = chunkscan.open(showers(tmp_path / "in.zarr"), backend=backend)
    assert array.patches((1, 8), min_valid=1).tolist() == [[0, 0], [3, 0]]
    assert array.patches((1, 4)).tolist() == [[0, 0], [2, 0], [3, 4]]
    np.testing.assert_array_equal(array.gather([[3, 6]], (1, 3)), [[[0, 4, NAN]]])


def test_the_background_of_a_sparse_copy_overwrites_nothing(cli, tmp_path):
    older = write(tmp_path / "older.zarr", np.array([1, 2, 0, 0], "u1"), (2,), 0)
    newer = write(tmp_path / "newer.zarr", np.array([0, 7, 8, 0], "u1"), (2,), 0)
    cli("consolidate", older, newer, "--output", tmp_path / "out.zarr")
    assert read(tmp_path / "out.zarr").tolist() == [1, 7, 8, 0]


def test_an_array_in_memory_has_background_too():
    [found] = chunkscan.scan(np.array([0, 0, 6, 0]), chunks=(2,), fill_value=0, mean=True).arrays
    assert (found.background, found.missing, found.empty, found.mean) == (0, (), 1, 1.5)
