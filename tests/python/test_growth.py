"""Work grows no faster than the job, by the report's own counts."""

import h5py
import numpy as np
import pytest

from netcdf_files import add, create
from stores import assert_same_bits, read, write


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def test_diff_reads_each_text_variable_once(cli, tmp_path):
    def work(count):
        with h5py.File(tmp_path / "in.h5", "w") as file:
            for number in range(count):
                file[f"station{number}/name"] = np.full(50, f"buoy {number}", "S20")
        report = cli.json("diff", tmp_path / "in.h5", tmp_path / "in.h5")
        assert report["same"]
        return report["work"]["bytes_read"]

    assert work(80) < 10 * work(10)


def test_a_selection_reads_its_coordinate_once_for_all_arrays(cli, tmp_path):
    times = np.arange(50_000.0)
    write(tmp_path, times, (5000,), name="t", dimension_names=["t"])
    for number in range(12):
        write(tmp_path, times * np.nan, (5000,), name=f"g/v{number}", dense=False, dimension_names=["t"])
    one, many = (cli.json("scan", tmp_path, "--sel", "t=7..9", "--array", name) for name in ["g/v0", "g"])
    assert [array["region"] for array in many["arrays"]] == [[[7, 10]]] * 12
    assert many["work"]["bytes_decoded"] == one["work"]["bytes_decoded"] <= times.nbytes


@pytest.mark.parametrize("limit", ["--threads=32", "--max-mem=2MiB"])
def test_a_join_into_series_works_in_proportion_to_its_inputs(cli, tmp_path, output, limit):
    cells = np.arange(24 * 24, dtype="f8").reshape(1, 24, 24)
    with create(tmp_path / "in.nc", "NETCDF3_CLASSIC", time=1, y=24, x=24) as file:
        add(file, "v", ["time", "y", "x"], cells)

    def work(count):
        flags = ["--dim", "time", "--chunks", "time=-1,y=3,x=3", "--output", output, "--overwrite", limit]
        counts = cli.json("concat", *["in.nc"] * count, *flags, "--backend", "cpu", cwd=tmp_path)["work"]
        assert_same_bits(read(output / "v"), cells.repeat(count, 0))
        assert counts["bytes_staged"] <= 2 * count * cells.nbytes
        return counts

    few, many = work(100), work(1000)
    for name in ["bytes_read", "bytes_decoded"]:
        assert many[name] <= 20 * few[name], name


def test_an_array_that_all_inputs_share_is_compared_chunk_by_chunk(cli, tmp_path, output):
    """Each of its chunks reaches over all of its rows."""
    depths = np.arange(1_500_000, dtype="f8").reshape(1500, 1000)
    for name in "ab":
        write(tmp_path / name, [1.0], (1,), name="v", dimension_names=["time"])
        write(tmp_path / name, depths, (1500, 10), name="depth", dimension_names=["y", "x"])
    report = cli.json("concat", "a", "b", "--dim", "time", "--output", output, "--max-mem", "4MiB", cwd=tmp_path)
    assert report["work"]["bytes_decoded"] < 4 * depths.nbytes
    assert_same_bits(read(output / "depth"), depths)
