"""`consolidate` merges fragments as assignments to a NumPy array would."""

import resource

import numpy as np
import pytest
import xarray as xr
import zarr

import stores
from stores import NAN, assert_same_bits, chunk_files, metadata, read, write


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def recorded_domain(path):
    return zarr.open_array(path).attrs["non_empty_domain"]


def random_fragments(folder, seed, shape):
    """Overlapping dense writes and sparse copies, with the merged cells and where anything was written."""
    random = np.random.default_rng(seed)
    merged, written, fragments = np.full(shape, NAN, "f4"), np.zeros(shape, bool), []
    for number in range(5):
        box = tuple(slice(*sorted(random.choice(length + 1, 2, replace=False))) for length in shape)
        cells = random.random(merged[box].shape, "f4")
        cells[cells < 0.4] = NAN
        chunks = tuple(random.integers(3, 9, len(shape)).tolist())
        options = [{}, {"shards": tuple(2 * edge for edge in chunks)}, {"compressors": None}][number % 3]
        if random.random() < 0.5:
            path = write(folder / f"{number}.zarr", cells, chunks, dense=False, **options)
            fragments.append(f"{path}@{','.join(str(part.start) for part in box)}")
            merged[box], written[box] = cells, True
        else:
            copy = np.full(shape, NAN, "f4")
            copy[box] = cells
            fragments.append(write(folder / f"{number}.zarr", copy, chunks, dense=False, **options))
            merged, written = np.where(np.isnan(copy), merged, copy), written | ~np.isnan(copy)
    return fragments, merged, written


def assert_merges(cli, folder, seed, *flags):
    fragments, merged, written = random_fragments(folder / "in", seed, (23, 19))
    before, output = stores.snapshot(folder / "in"), folder / "out.zarr"
    report = cli.json("consolidate", *fragments, "--output", output, "--shape", "23,19", "--chunks", "5,7", *flags)
    assert_same_bits(read(output), merged)
    assert_same_bits(stores.read_with_tensorstore(output), merged)
    hull = [[axis.min(), axis.max() + 1] for axis in np.nonzero(written)]
    assert recorded_domain(output) == report["non_empty_domain"] == hull
    assert len(chunk_files(output)) == stores.reference_scan(merged, (5, 7), dense=False)["stored"]
    assert stores.snapshot(folder / "in") == before


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("budget", ["1GiB", "4KiB"])
def test_random_fragments(cli, tmp_path, seed, budget):
    assert_merges(cli, tmp_path, seed, "--max-mem", budget)


def test_random_fragments_on_each_backend(cli, tmp_path, backend):
    assert_merges(cli, tmp_path, 99, "--backend", backend)


def test_absent_chunks_of_a_dense_write_erase_older_cells(cli, tmp_path, output):
    old = write(tmp_path / "old.zarr", np.ones(8), (2,))
    new = write(tmp_path / "new.zarr", np.full(5, NAN), (2,), dense=False)
    cli("consolidate", f"{old}@0", f"{new}@1", "--output", output)
    assert_same_bits(read(output), [1, NAN, NAN, NAN, NAN, NAN, 1, 1])
    assert chunk_files(output) == ["c/0", "c/3"]


def test_the_first_fragment_gives_the_metadata(cli, tmp_path, output):
    options = {"zarr_format": 2, "order": "F", "attributes": {"title": "first"}}
    first = write(tmp_path / "a.zarr", np.full((2, 3), 1, ">i2"), (2, 2), -1, **options)
    second = write(tmp_path / "b@2.zarr", np.full((1, 2), 2, "<i2"), (1, 1), -1, zarr_format=2, compressors=None)
    cli("consolidate", f"{first}@1,0", f"{second}@4,2", "--output", output)
    assert metadata(output) == metadata(first) | {"shape": [5, 4]}
    assert dict(zarr.open_array(output).attrs) == {"title": "first", "non_empty_domain": [[1, 5], [0, 4]]}
    assert read(output).tolist() == [[-1] * 4, [1, 1, 1, -1], [1, 1, 1, -1], [-1] * 4, [-1, -1, 2, 2]]


@pytest.mark.parametrize(("suffix", "domain"), [("@0", [[0, 6]]), ("", [[0, 6]]), ("@2", [[0, 8]])])
def test_a_recorded_domain_carries_into_the_next_merge(cli, tmp_path, output, suffix, domain):
    part, step = write(tmp_path / "part.zarr", [2, NAN, NAN], (2,)), tmp_path / "step.zarr"
    cli("consolidate", f"{part}@3", "--output", step, "--shape", "10")
    old = write(tmp_path / "old.zarr", np.ones(5), (4,))
    cli("consolidate", f"{old}@0", f"{step}{suffix}", "--output", output, "--shape", "10")
    assert recorded_domain(output) == domain
    start = {"@0": [1, 1, 1, 2, NAN, NAN], "": [1, 1, 1, 2, 1, NAN], "@2": [1, 1, 1, 1, 1, 2]}[suffix]
    assert_same_bits(read(output), start + [NAN] * 4)


def test_nothing_written_is_a_null_domain(cli, tmp_path, output):
    cli("consolidate", write(tmp_path / "a.zarr", [NAN, NAN], (1,)), "--output", output)
    assert (recorded_domain(output), chunk_files(output)) == (None, [])
    cli(
        "consolidate", f"{write(tmp_path / 'b.zarr', [1.0, 2], (1,))}@0", f"{output}@0", "--output", tmp_path / "c.zarr"
    )
    assert read(tmp_path / "c.zarr").tolist() == [1, 2]


def test_scalars(cli, tmp_path, output):
    fragments = [write(tmp_path / f"{number}.zarr", cell, ()) for number, cell in enumerate([1.0, 2.0, NAN])]
    cli("consolidate", *fragments, "--output", output)
    assert (read(output), recorded_domain(output)) == (2, [])


def test_packed_variables_from_xarray(cli, tmp_path):
    cells = np.arange(12.0).reshape(3, 4) / 2
    encoding = {"v": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99, "chunks": (2, 2)}}
    for name, mine in {"low": cells < 2, "high": cells > 3}.items():
        part = xr.Dataset({"v": (("y", "x"), np.where(mine, cells, NAN))})
        part.to_zarr(tmp_path / name, zarr_format=2, encoding=encoding, consolidated=False)
    zarr.create_group(tmp_path / "all", zarr_format=2)
    cli("consolidate", tmp_path / "low/v", tmp_path / "high/v", "--output", tmp_path / "all/v", "--chunks", "y=-1")
    merged = stores.read_dataset(tmp_path / "all", consolidated=False).v
    np.testing.assert_array_equal(merged, np.where((cells < 2) | (cells > 3), cells, NAN))
    assert merged.encoding["chunks"] == (3, 2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data_type": "float32"}, "type"),
        ({"fill_value": 0}, "fill value"),
        ({"fill_value": "0x7ff8000000000001"}, "fill value"),
        ({"attributes": {"scale_factor": 2}}, "scale_factor"),
        ({"attributes": {"add_offset": 2}}, "add_offset"),
        ({"attributes": {"missing_value": 2}}, "missing_value"),
        ({"attributes": {"units": "m"}}, "units"),
        ({"attributes": {"calendar": "noleap"}}, "calendar"),
        ({"dimension_names": ["y"]}, "dimension names"),
        ({"shape": [9]}, "shape"),
    ],
)
def test_fragments_that_disagree_are_refused(cli, tmp_path, output, change, cause):
    fragments = [write(tmp_path / name, np.ones(2), (2,), dimension_names=["x"]) for name in ["a.zarr", "b.zarr"]]
    stores.edit_metadata(fragments[1], **change)
    assert cause in cli("consolidate", *fragments, "--output", output, status=1).stderr
    assert sorted(tmp_path.iterdir()) == fragments


def test_times_in_other_units_are_refused(cli, tmp_path, output):
    times = [np.ones(2, f"m8[{unit}]") for unit in ["s", "ms"]]
    fragments = [write(tmp_path / f"{n}.zarr", t, (2,), stores.background(t.dtype)) for n, t in enumerate(times)]
    assert "type" in cli("consolidate", *fragments, "--output", output, status=1).stderr


@pytest.mark.parametrize(
    ("offset", "flags", "cause"),
    [
        ("3", ["--shape", "4"], "outside"),
        ("0,0", [], "rank"),
        ("0", ["--shape", "4,4"], "rank"),
        ("0", ["--chunks", "height=2"], "height"),
        (2**64 - 1, [], "limit"),
    ],
)
def test_a_fragment_that_does_not_fit_is_refused(cli, tmp_path, output, offset, flags, cause):
    fragment = write(tmp_path / "a.zarr", np.ones(2), (2,))
    assert cause in cli("consolidate", f"{fragment}@{offset}", "--output", output, *flags, status=1).stderr
    assert list(tmp_path.iterdir()) == [fragment]


def test_far_apart_writes_cost_only_what_is_stored(cli, tmp_path, output):
    fragment, far = write(tmp_path / "a.zarr", np.ones((2, 2)), (2, 2)), 2**30
    work = cli.json("consolidate", f"{fragment}@0,0", f"{fragment}@{far},{far}", "--output", output)["work"]
    assert work["bytes_decoded"] <= 2 * 4 * 8
    assert chunk_files(output) == ["c/0/0", f"c/{far // 2}/{far // 2}"]


def test_help_tells_it_from_consolidating_metadata(cli):
    assert "consolidate_metadata" in cli("consolidate", "--help").stdout


@pytest.mark.parametrize("shards", [None, (1, 64, 16)])
def test_more_fragments_than_open_files_become_time_series(cli, tmp_path, output, shards):
    cells = np.arange(64 * 64, dtype="f4").reshape(1, 64, 64)
    day = write(tmp_path / "day.zarr", cells, (1, 64, 16), shards=shards)
    report = cli.json(
        "consolidate",
        *(f"{day}@{step},0,0" for step in range(80)),
        *["--output", output, "--chunks", "80,4,16", "--max-mem", "300KiB", "--threads", "4"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert report["work"]["bytes_staged"] > 0
    assert_same_bits(read(output), np.repeat(cells, 80, axis=0))


@pytest.mark.parametrize(
    ("fill", "offsets", "warns"), [(0, "0,0 0,2 2,0", 1), (0, "0,0 0,2 2,0 2,2", 0), (-9, "2,2", 0)]
)
def test_a_gap_that_reads_as_data_gets_a_warning(cli, tmp_path, output, fill, offsets, warns):
    tile = write(tmp_path / "a.zarr", np.ones((2, 2), "i2"), (2, 2), fill, attributes={"_FillValue": -9})
    fragments = [f"{tile}@{offset}" for offset in ["1,1", *offsets.split()]]
    assert len(cli.json("consolidate", *fragments, "--output", output)["warnings"]) == warns
