"""The chunks that a conversion gives a file's variables."""

import numpy as np
import pytest
import xarray as xr
import zarr

from netcdf_files import add, create
from stores import assert_same_bits, read, write


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def records(path, count, width, file_format="NETCDF4"):
    """Each record is a chunk."""
    cells = np.arange(count * width, dtype="f4").reshape(count, width)
    with create(path, file_format, time=None, x=width) as file:
        for name in "uv":
            add(file, name, ["time", "x"], cells, options={"chunksizes": (1, width)})
    return cells


def chunks_of(array):
    return list(zarr.open_array(array, mode="r").chunks)


def automatic(cli, *shape):
    return cli.json("plan", "--shape", ",".join(map(str, shape)), "--dtype", "float32")["chunk_shape"]


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_64BIT_OFFSET"])
@pytest.mark.parametrize(("count", "width"), [(101, 3), (101, 1023)])
def test_many_tiny_chunks_are_planned_anew(cli, tmp_path, output, file_format, count, width):
    cells = records(tmp_path / "in.nc", count, width, file_format)
    cli("rechunk", tmp_path / "in.nc", output)
    assert chunks_of(output / "v") == automatic(cli, count, width)
    assert_same_bits(read(output / "v"), cells)


@pytest.mark.parametrize(
    ("count", "width", "flags"),
    [
        (100, 3, []),
        (101, 1024, []),
        (300, 3, ["--isel", "time=:100"]),
        (101, 3, ["--chunks", "time=1"]),
        (101, 3, ["--chunks", "keep"]),
    ],
    ids=["few", "not tiny", "few after the cut", "asked for", "kept"],
)
def test_other_chunks_stay(cli, tmp_path, output, count, width, flags):
    records(tmp_path / "in.nc", count, width)
    cli("rechunk", tmp_path / "in.nc", output, *flags)
    assert chunks_of(output / "v") == [1, width]


def test_the_tiny_chunks_of_a_zarr_store_stay(cli, tmp_path, output):
    cli("rechunk", write(tmp_path / "in.zarr", np.full(200, np.nan), (1,), dense=False), output)
    assert chunks_of(output) == [1]


def test_a_join_counts_the_chunks_of_all_its_inputs(cli, tmp_path, output):
    records(tmp_path / "in.nc", 40, 3)
    cli("concat", *[tmp_path / "in.nc"] * 3, "--dim", "time", "--output", output)
    assert chunks_of(output / "v") == automatic(cli, 120, 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
@pytest.mark.parametrize("command", ["rechunk", "concat"])
def test_a_chunk_size_is_no_error_where_all_data_is_text(cli, tmp_path, output, name, command):
    source, ports = tmp_path / name, ["Oslo", "Tromsø"]
    dataset = xr.Dataset({"port": ("stop", np.array(ports, object))}, {"stop": [1, 2]})
    (dataset.to_netcdf if name == "in.nc" else dataset.to_zarr)(source)
    rest = ["--dim", "stop", "--output"] if command == "concat" else []
    cli(command, source, *rest, output, "--chunk-size", "64KiB")
    assert read(output / "port").tolist() == ports
