"""An epoch of batches, and what an open array says of itself."""

import multiprocessing
import pickle

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import MemoryStore

import chunkscan
from processes import python
from stores import NAN, assert_same_bits, write
from test_open_loaders import needs_fork, open_remote, take_reads
from windows import cut

CELLS = np.random.default_rng(0).integers(1, 99, (8, 64, 64)).astype("f4")
SHAPE = (1, 8, 8)
ORIGINS = np.argwhere(np.ones((8, 8, 8))) * SHAPE


@pytest.fixture
def store(tmp_path):
    write(tmp_path / "in.zarr", CELLS, (2, 16, 16))
    return tmp_path / "in.zarr"


def sea(calendar="standard", start="2020-01-30"):
    time = xr.date_range(start, periods=5, calendar=calendar, use_cftime=True)
    rng = np.random.default_rng(0)
    arrays = {
        "sst": (("time", "lat", "lon"), rng.random((5, 6, 7), "f4"), {"units": "K", "odd": NAN}),
        "wind": (("lon", "level", "time", "lat"), rng.integers(1, 9, (7, 2, 5, 6), "i2")),
        "land": (("lat", "lon"), rng.random((6, 7)) > 0.5),
        "cost": ((), 3.5),
    }
    coordinates = {"time": time, "lat": np.arange(6, dtype="f4") / 4, "level": ["low", "high"]}
    return xr.Dataset(arrays, coordinates | {"orbit": ("time", np.arange(5) + 100)})


def assert_is_an_epoch(epoch, origins=ORIGINS):
    where, cells = (np.concatenate(parts) for parts in zip(*epoch, strict=True))
    assert sorted(where.tolist()) == origins.tolist()
    assert_same_bits(cells, cut(CELLS, where, SHAPE, NAN))
    return where.tolist()


def test_each_loop_and_each_copy_gives_the_same_batches(store, backend):
    epoch = chunkscan.batches(chunkscan.open(store, cache="16KiB", backend=backend), ORIGINS, SHAPE, size=100, seed=-1)
    assert len(epoch) == 6
    order = assert_is_an_epoch(epoch)
    assert (
        ORIGINS.tolist() != order == assert_is_an_epoch(epoch) == assert_is_an_epoch(pickle.loads(pickle.dumps(epoch)))
    )


def test_a_batch_is_the_callers_own(store):
    origins = ORIGINS.copy()
    epoch = chunkscan.batches(chunkscan.open(store), origins, SHAPE, size=8)
    origins[:] = 0
    for _, cells in epoch:
        assert cells.flags.c_contiguous
        np.from_dlpack(cells)[...] = 0
    assert_is_an_epoch(epoch)


def test_arrays_are_matched_by_name_whatever_their_order_and_type(tmp_path, backend):
    dataset = sea()
    dataset.to_zarr(tmp_path, consolidated=False)
    arrays = {name: chunkscan.open(tmp_path, array=name, backend=backend) for name in dataset.data_vars}
    [(_, found)] = chunkscan.batches(arrays, [(1, 2, 3), (0, 0, 0)], (2, 3, 4), size=2)
    patch = dataset.isel(time=slice(1, 3), lat=slice(2, 5), lon=slice(3, 7))
    assert list(found) == list(arrays)
    for name, cells in found.items():
        assert_same_bits(cells[0, ...], patch[name].values)


def test_inputs_are_paired_with_later_targets(store):
    arrays = {
        "now": chunkscan.open(store, isel={0: slice(-3)}),
        "later": chunkscan.open(store, isel={0: slice(3, None)}),
    }
    for where, cells in chunkscan.batches(arrays, arrays["now"].patches(SHAPE), SHAPE, size=64, seed=0):
        assert_same_bits(cells["later"], cut(CELLS, np.add(where, (3, 0, 0)), SHAPE, NAN))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"size": 0}, "size"),
        ({"size": -1}, "size"),
        ({"worker": (2, 2)}, "worker 2 of 2"),
        ({"worker": (-1, 2)}, "worker"),
        ({"worker": (0, 0)}, "worker"),
        ({"origins": [(0, 0)]}, "rank 3"),
        ({"origins": [(0.5, 0, 0)]}, "integers"),
        ({"shape": (8, 8)}, "3 lengths"),
        ({"shape": (1 << 20,) * 3}, "limit"),
        ({"arrays": {}}, "at least one"),
        ({"pad": 1j}, "cannot hold"),
    ],
)
def test_a_senseless_epoch_is_refused_before_anything_is_read(store, change, complaint):
    array = chunkscan.open(store)
    before = array.work.bytes_read
    with pytest.raises(ValueError, match=complaint):
        chunkscan.batches(**{"arrays": array, "origins": ORIGINS, "shape": SHAPE, "size": 4} | change)
    assert array.work.bytes_read == before


def test_axes_without_names_are_matched_only_if_the_shapes_are_equal(store, tmp_path):
    write(tmp_path / "mask", CELLS[0], (16, 16))
    arrays = {"a": chunkscan.open(store), "b": chunkscan.open(tmp_path / "mask")}
    with pytest.raises(ValueError, match="needs a name"):
        chunkscan.batches(arrays, ORIGINS, SHAPE, size=4)


def test_an_empty_share_has_no_batch(store):
    array = chunkscan.open(store)
    for origins, options in [([], {}), (ORIGINS[:1], {"worker": (0, 2)}), (ORIGINS[:3], {"drop_last": True})]:
        epoch = chunkscan.batches(array, origins, SHAPE, size=4, seed=0, **options)
        assert (len(epoch), list(epoch)) == (0, [])


def test_leaving_the_loop_ends_the_work(store):
    array = chunkscan.open(store, cache="16KiB")
    array[...]
    before = array.work.bytes_decoded
    for _ in chunkscan.batches(array, ORIGINS, SHAPE, size=2, seed=0):
        break
    assert array.work.bytes_decoded - before < CELLS.nbytes / 4


def test_a_loop_that_is_left_open_does_not_hold_up_the_exit(store):
    code = (
        "import chunkscan, sys, zarr\n"
        "array = chunkscan.open(zarr.storage.WrapperStore(zarr.storage.LocalStore(sys.argv[1])), cache=0)\n"
        "running = iter(chunkscan.batches(array, array.patches((1, 8, 8)), (1, 8, 8), size=200, seed=0))\n"
        "print(len(next(running)[0]))"
    )
    assert python(code, store).strip() == "200"


def test_a_store_of_pythons_and_a_folder_of_files(tmp_path):
    memory = MemoryStore()
    zarr.create_array(memory, data=CELLS, chunks=(2, 16, 16))
    for day, cells in enumerate(CELLS):
        xr.Dataset({"v": (("t", "y", "x"), cells[None])}, {"t": [day]}).to_netcdf(tmp_path / f"{day}.nc")
    for array in (
        chunkscan.open(memory, cache="32KiB"),
        chunkscan.open(tmp_path / "*.nc", array="v", dim="t", cache="48KiB"),
    ):
        assert_is_an_epoch(chunkscan.batches(array, ORIGINS, SHAPE, size=50, seed=0))


def test_a_bucket_is_asked_once_for_each_chunk(remote):
    write(remote.folder / "in.zarr", CELLS, (2, 16, 16))
    assert_is_an_epoch(chunkscan.batches(open_remote(remote, cache="48KiB"), ORIGINS, SHAPE, size=16, seed=0))
    assert list(take_reads(remote).values()) == [1] * 64


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_worker_starts_its_own_loop_while_its_parent_is_in_one(store):
    epoch = chunkscan.batches(chunkscan.open(store), ORIGINS, SHAPE, size=16, seed=0)
    running = iter(epoch)
    next(running)
    child = multiprocessing.get_context("fork").Process(target=assert_is_an_epoch, args=(epoch,))
    child.start()
    child.join(120)
    assert child.exitcode == 0
    assert len(list(running)) == len(epoch) - 1


# What an open array says of itself


@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr", "file.nc"])
def test_coordinates_and_attributes_are_xarrays(tmp_path, name):
    path = tmp_path / name
    sea().to_netcdf(path) if name.endswith(".nc") else sea().to_zarr(path, zarr_format=int(name[1]), consolidated=False)
    wind = chunkscan.open(path, array="wind", sel={"time": "2020-02"}, isel={"lat": slice(2, 4)})
    assert list(wind.coords) == ["level", "time", "orbit", "lat"]
    assert_same_bits(wind.coords["time"], np.array(["2020-02-01", "2020-02-02", "2020-02-03"], "M8[ns]"))
    assert_same_bits(wind.coords["lat"], np.float32([0.5, 0.75]))
    assert (wind.coords["level"].tolist(), wind.coords["orbit"].tolist()) == (["low", "high"], [102, 103, 104])
    sst = chunkscan.open(path, array="sst")
    assert sst.attrs["units"] == "K"
    assert np.isnan([sst.attrs["odd"], *sst.missing]).all()


@pytest.mark.parametrize(
    ("calendar", "start", "expected"),
    [
        ("360_day", "2020-02-30", np.str_("2020-02-30")),
        ("standard", "1500-03-01", np.str_("1500-03-01")),
        ("proleptic_gregorian", "1500-03-01", np.datetime64("1500-03-01", "us")),
    ],
)
def test_dates_that_nanoseconds_cannot_hold(tmp_path, calendar, start, expected):
    sea(calendar, start).to_zarr(tmp_path, consolidated=False)
    first = chunkscan.open(tmp_path, array="sst").coords["time"][0]
    assert (first, first.dtype) == (expected, expected.dtype)


def test_the_rule_for_missing_cells_holds_for_patches_padding_and_unpacking(tmp_path):
    write(tmp_path, np.int16([-1, -1, 0, 0, 5]), (2,), 0)
    assert chunkscan.open(tmp_path).patches((2,)).tolist() == [[0], [4]]
    array = chunkscan.open(tmp_path, empty=-1)
    assert (array.missing, array.patches((2,)).tolist(), array.patches((2,), inside=True).tolist()) == (
        (-1,),
        [[2], [4]],
        [[2]],
    )
    assert array.gather([(4,)], (2,)).tolist() == [[5, -1]]
    assert_same_bits(chunkscan.open(tmp_path, empty=-1, unpack="float32")[:], np.float32([NAN, NAN, 0, 0, 5]))
