"""chunkscan.xarray, held to xarray's own `isnull`."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan.xarray as cx

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def dataset():
    sst, ice = np.full((2, 4, 9, 8), np.nan, "f4")
    sst[1, 2:5, 3] = 0
    ice[2, 6, 1:3] = 1
    dimensions = ("time", "y", "x")
    return xr.Dataset({"sst": (dimensions, sst), "ice": (dimensions, ice)}, {"y": np.arange(9.0), "x": np.arange(8)})


def empty_by_xarray(variable):
    is_null = variable.compute().isnull().values
    slices = da.core.slices_from_chunks(variable.chunks)
    indices = np.ndindex(*map(len, variable.chunks))
    return tuple(index for index, region in zip(indices, slices, strict=True) if is_null[region].all())


@pytest.mark.parametrize("chunks", [{"time": 1, "y": 4}, {"y": (1, 5, 3), "x": (3, 0, 5)}, {}])
def test_empty_chunks_and_trim(dataset, chunks):
    chunked = dataset.chunk(chunks)
    assert cx.get_empty_dataset_chunks(chunked) == {name: empty_by_xarray(chunked[name]) for name in chunked}
    trimmed = cx.trim(chunked)
    assert trimmed.sst.chunks is not None
    xr.testing.assert_identical(trimmed, dataset.isel(time=slice(1, 3), y=slice(2, 7), x=slice(1, 4)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array(["NaT", "NaT", "2000", "NaT"], "M8[ns]"), ((0,),)),
        (np.array([0, "NaT", "NaT", "NaT"], "m8[s]"), ((1,),)),
        (np.array([complex(1, np.nan), np.nan, 0, 0]), ((0,),)),
        (np.array([np.nan, np.nan, 0, 0], np.longdouble), ((0,),)),
        (np.array([None, np.nan, "", None], object), ((0,),)),
        (np.array(["", "", "a", "b"]), ()),
        (np.zeros(4, "i2"), ()),
        (np.zeros(4, bool), ()),
        (np.zeros(0), ((0,),)),
    ],
)
def test_types(values, expected):
    variable = xr.DataArray(da.from_array(values, chunks=2), dims="x")
    assert cx.get_empty_var_chunks(variable) == expected
    trimmed = cx.trim(variable.to_dataset(name="values"))
    assert trimmed.sizes["x"] == variable.compute().notnull().sum()


def test_scalars(dataset):
    scalars = xr.Dataset({"crs": 0, "gone": np.nan, "lazy": ((), da.full((), np.nan)), "name": "a"})
    assert cx.get_empty_dataset_chunks(scalars) == {"crs": (), "gone": ((),), "lazy": ((),), "name": ()}
    xr.testing.assert_identical(cx.trim(dataset.assign(crs=0)), cx.trim(dataset).assign(crs=0))
    assert cx.get_empty_dataset_chunks(xr.Dataset()) == {}


def test_unchunked_variables_are_refused(dataset):
    with pytest.raises(ValueError, match="'sst' is not chunked"):
        cx.get_empty_var_chunks(dataset.sst)
    with pytest.raises(ValueError, match="'ice' is not chunked"):
        cx.get_empty_dataset_chunks(dataset.assign(sst=dataset.sst.chunk()))


@pytest.mark.parametrize("function", [cx.get_empty_dataset_chunks, cx.trim])
def test_a_shared_source_is_read_once(function):
    reads = []

    def read(block):
        reads.append(block.shape)
        return block

    source = da.ones(6, chunks=2).map_blocks(read, meta=np.empty(0))
    with dask.config.set(scheduler="threads"):
        function(xr.Dataset({"a": ("x", source + 1), "b": ("x", source * 2)}))
    assert len(reads) == 3


def test_a_packed_netcdf_file(dataset, tmp_path):
    packing = {"dtype": "i2", "_FillValue": -1, "scale_factor": 0.5}
    dataset.to_netcdf(tmp_path / "ocean.nc", engine="scipy", encoding={"sst": packing})
    with xr.open_dataset(tmp_path / "ocean.nc", engine="scipy", chunks={"y": 3}) as opened:
        expected = {"sst": ((0, 2, 0),), "ice": ((0, 0, 0), (0, 1, 0))}
        assert cx.get_empty_dataset_chunks(opened) == expected
        assert cx.get_empty_var_chunks(opened.sst.where(opened.y > 2)) == ((0, 0, 0), (0, 2, 0))
        xr.testing.assert_equal(cx.trim(opened), cx.trim(dataset))


def test_trim_loses_no_valid_cell(dataset):
    assert cx.trim(dataset * np.nan).sizes == {"time": 0, "y": 0, "x": 0}
    assert cx.trim(dataset.assign(depth=("x", np.zeros(8, int)))).sizes == {"time": 2, "y": 5, "x": 8}
    turned = dataset.assign(ice=dataset.ice.transpose("x", "time", "y").chunk(x=2))
    assert cx.trim(turned).sizes == {"time": 2, "y": 5, "x": 3}


def test_bounds_have_no_say_in_trim(dataset):
    dataset["y_bounds"] = (("y", "ends"), np.ones((9, 2)))
    assert cx.trim(dataset).sizes["y"] == 9
    dataset.y.attrs["bounds"] = "y_bounds"
    assert cx.trim(dataset).y_bounds.shape == (5, 2)


def test_chunk_slices():
    assert list(cx.compute_chunk_slices(((4,), (1, 0, 2)))) == [
        ((0, 0), ((0, 4), (0, 1))),
        ((0, 1), ((0, 4), (1, 1))),
        ((0, 2), ((0, 4), (1, 3))),
    ]
    assert list(cx.compute_chunk_slices(())) == [((), ())]


@pytest.mark.parametrize(("format_name", "key"), [("zarr", "chunks"), ("netcdf4", "chunksizes")])
def test_chunk_encoding(dataset, format_name, key):
    source = dataset.chunk(time=3, x=2)
    chunked = cx.chunk_dataset(source, {"y": 4, "x": -1}, format_name)
    assert chunked.sst.chunks == ((3, 1), (4, 4, 1), (8,))
    assert [chunked[name].encoding[key] for name in ("sst", "y", "x")] == [(3, 4, 8), (4,), (8,)]
    assert source.sst.encoding == source.y.encoding == {}
    assert key not in cx.chunk_dataset(chunked, None, format_name).sst.encoding
    assert cx.chunk_dataset(chunked, {"y": 2}).sst.encoding[key] == (3, 4, 8)
    with pytest.raises(ValueError, match="format_name"):
        cx.chunk_dataset(source, {}, "tiff")


def test_a_sharded_store_is_written_in_the_new_chunks(dataset, tmp_path):
    dataset.assign(crs=0).to_zarr(tmp_path / "a.zarr", encoding={"sst": {"chunks": (1, 3, 4), "shards": (2, 9, 8)}})
    trimmed = cx.trim(xr.open_zarr(tmp_path / "a.zarr"))
    cx.chunk_dataset(trimmed, {"time": -1, "y": 2, "x": -1}, "zarr").to_zarr(tmp_path / "b.zarr")
    assert zarr.open_array(tmp_path / "b.zarr/sst").chunks == (2, 2, 3)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "b.zarr"), trimmed)
