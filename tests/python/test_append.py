"""`append` grows a cube in place, to what xarray reads as the days one after another."""

import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import GzipCodec, ShardingCodec
from zarr.storage import MemoryStore

import chunkscan
from buckets import contents
from cubes import CHUNKS, DIMS, LAYOUTS, assert_holds, blank, days, first_days, save, steps, write_cube
from stores import NAN, assert_same_bits, metadata, read, read_with_tensorstore, snapshot

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cube.zarr"


@pytest.fixture
def cube(path):
    return first_days(path, 4)


@pytest.fixture
def inputs(tmp_path):
    return lambda *datasets: save(tmp_path / "days", *datasets)


def refusal(cli, cube, *arguments):
    before = snapshot(cube.parent)
    message = cli("append", cube, *arguments, status=1).stderr
    assert snapshot(cube.parent) == before
    return message.replace(str(cube.parent), "")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cube_grows_and_keeps_its_layout(cli, path, inputs, layout, backend):
    cube, expected = first_days(path, 4, layout), days(*range(1, 9))
    before = metadata(cube / "sst")
    report = cli.json("append", cube, inputs(days(8), days(4, 5), days(6, 7)), "--backend", backend)
    assert (steps(report), report["dimension"], report["warnings"]) == ((4, 0, 1, 0, 8), "time", [])
    assert_holds(cube, expected)
    assert_same_bits(read_with_tensorstore(cube / "sst"), expected.sst)
    assert metadata(cube / "sst") == before | {"shape": [8, 4, 6]}


@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_the_same_command_again_writes_nothing(cli, path, inputs, layout):
    cube, pattern = first_days(path, 4, layout), inputs(days(5), days(6))
    assert "2 appended, 0 filled, 0 kept, 0 replaced, 6 in all" in cli("append", cube, pattern).stdout
    before = snapshot(cube)
    report = cli.json("append", cube, pattern)
    assert (steps(report), report["work"]["bytes_written"]) == ((0, 0, 2, 0, 6), 0)
    assert snapshot(cube) == before


def test_a_dry_run_gives_the_same_numbers(cli, cube, inputs):
    pattern, before = inputs(days(3, 4), days(5)), snapshot(cube)
    dry = cli.json("append", cube, pattern, "--dry-run")
    assert snapshot(cube) == before
    real = cli.json("append", cube, pattern)
    assert steps(dry) == steps(real) == (1, 0, 2, 0, 5)
    assert (dry["dry_run"], real["dry_run"]) == (True, False)


@pytest.mark.parametrize("layout", ["v2", "shards"])
def test_old_steps_are_kept_unless_the_last_has_the_say(cli, path, inputs, layout):
    cube, pattern = first_days(path, 4, layout), inputs(days(2, plus=50), days(5))
    assert steps(cli.json("append", cube, pattern)) == (1, 0, 1, 0, 5)
    assert_holds(cube, days(1, 2, 3, 4, 5))
    assert steps(cli.json("append", cube, pattern, "--overlap", "last")) == (0, 0, 0, 2, 5)
    assert_holds(cube, xr.concat([days(1), days(2, plus=50), days(3, 4, 5)], "time"))


def test_a_chunk_whose_steps_are_replaced_by_nothing_is_removed(cli, cube, inputs):
    cli("append", cube, inputs(blank(days(4), 4)), "--overlap", "last")
    assert_holds(cube, blank(days(1, 2, 3, 4), 4))
    assert not contents(cube / "sst/c/1")


def test_a_grid_keeps_places_for_late_days(cli, cube, inputs):
    expected = days(*range(1, 11))
    assert steps(cli.json("append", cube, inputs(days(10)), "--step", "1d")) == (6, 0, 0, 0, 10)
    assert_holds(cube, blank(expected, 5, 6, 7, 8, 9))
    late = cli.json("append", cube, inputs(days(8)))
    assert (steps(late), late["warnings"]) == ((0, 1, 0, 0, 10), [])
    assert_holds(cube, blank(expected, 5, 6, 7, 9))


def test_inputs_are_cut_to_the_cube(cli, path, inputs):
    cut, pattern = {"y": slice(51, 52)}, inputs(days(3), days(4))
    cube = write_cube(path, days(1, 2).sel(cut))
    message = refusal(cli, cube, pattern)
    assert "000.nc" in message
    assert "--sel" in message
    assert chunkscan.append(cube, pattern, sel=cut).appended == 2
    assert_holds(cube, days(1, 2, 3, 4).sel(cut))


def test_an_array_that_the_inputs_lack_is_missing_in_the_new_steps(cli, cube, inputs):
    cli("append", cube, inputs(days(5).drop_vars("wind")))
    cli("append", cube, inputs(days(6)), "--array", "sst")
    expected = days(*range(1, 7))
    assert_holds(cube, expected.assign(wind=blank(expected, 5, 6).wind))


def packed(day, scale):
    cells = np.int16([[7 * day, -9, 32_767, -1234]])
    return days(day).assign(rain=(DIMS[:2], cells, {"scale_factor": scale, "_FillValue": np.int16(-9)}))


def test_packed_cells_keep_their_bits_and_other_packing_is_refused(cli, path, inputs):
    cube = write_cube(path, packed(1, 0.5))
    assert "scale_factor" in refusal(cli, cube, inputs(packed(2, 0.25)))
    cli("append", cube, inputs(packed(2, 0.5)))
    assert_same_bits(read(cube / "rain"), np.concatenate([packed(day, 0.5).rain for day in [1, 2]]))


def test_each_input_is_unpacked_by_its_own_attributes(cli, path, inputs, backend):
    cli("rechunk", inputs(packed(1, 0.5)), path, "--unpack", "float32")
    cli("append", path, inputs(packed(2, 0.25), packed(3, 2.0)), "--unpack", "float32", "--backend", backend)
    expected = [[7 * day * scale, NAN, 32_767 * scale, -1234 * scale] for day, scale in [(1, 0.5), (2, 0.25), (3, 2)]]
    np.testing.assert_array_equal(read(path / "rain"), np.float32(expected), strict=True)


def test_a_packed_cube_is_never_unpacked(cli, path, inputs):
    assert "rain" in refusal(cli, write_cube(path, packed(1, 0.5)), inputs(packed(2, 0.25)), "--unpack", "float32")


def timed(dataset, values, units):
    return dataset.assign_coords(time=("time", values, {"units": units}))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("engine", ["netcdf4", "scipy"])
def test_a_cube_and_files_as_xarray_writes_them_by_default(path, tmp_path, version, engine):
    """Their times are integers in the same units, for which each format has its own fill value."""
    whole = xr.Dataset({"v": ("time", [1.0, NAN, 3.0])}, {"time": xr.date_range("2020-01-01", periods=3)})
    whole.isel(time=[0]).to_zarr(path, zarr_format=version)
    whole.to_netcdf(tmp_path / "days.nc", engine=engine)
    chunkscan.concat([tmp_path / "days.nc", path], tmp_path / "joined.zarr", merge=True, overlap="first")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "joined.zarr"), whole)
    assert chunkscan.append(path, tmp_path / "days.nc").appended == 2
    xr.testing.assert_equal(xr.open_zarr(path), whole)


def test_times_are_restated_in_the_cubes_units_and_type(cli, path, inputs):
    cube = write_cube(path, timed(days(1, 2), np.int8([1, 2]), "days since 2019-12-31"))
    for hours in [36.0, 24.0 * 200]:
        assert "time" in refusal(cli, cube, inputs(timed(days(3), [hours], "hours since 2020-01-02")))
    cli("append", cube, inputs(timed(days(3), [24.0], "hours since 2020-01-02")))
    assert_same_bits(read(cube / "time"), np.int8([1, 2, 3]))
    assert_holds(cube, days(1, 2, 3))


MISFITS = {
    "units": (lambda day: day.assign(sst=day.sst.assign_attrs(units="degC")), ["units", "degC"]),
    "type": (lambda day: day.assign(sst=day.sst.astype("f8")), ["sst", "float64"]),
    "coordinate": (lambda day: day.assign_coords(y=day.y + 1), ["y"]),
    "array": (lambda day: day.assign(ice=day.sst), ["ice", "--drop"]),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_one_input_that_does_not_fit_stops_all(cli, cube, inputs, misfit):
    change, words = MISFITS[misfit]
    message = refusal(cli, cube, inputs(days(5), change(days(6))))
    assert [word for word in ["001.nc", *words] if word not in message] == [], message


def test_an_array_that_the_cube_lacks_can_be_dropped(cli, cube, inputs):
    cli("append", cube, inputs(days(5).assign(ice=days(5).sst)), "--drop", "ice")
    assert_holds(cube, days(1, 2, 3, 4, 5))


@pytest.mark.parametrize("day", [1, 3])
def test_no_step_is_inserted(cli, path, inputs, day):
    message = refusal(cli, write_cube(path, days(2, 4)), inputs(days(day), days(5)))
    assert f"2020-01-0{day}" in message
    assert "--step" in message


def test_only_a_store_that_is_there_can_grow(cli, path, inputs):
    pattern = inputs(days(1), days(2))
    refusal(cli, pattern.with_name("000.nc"), pattern.with_name("001.nc"))
    refusal(cli, path, pattern)


UNWRITABLE = {
    "uneven": {"chunks": [[1, 3], [4], [6]]},
    "nested": {"serializer": ShardingCodec(chunk_shape=(1, 4, 3), codecs=[ShardingCodec(chunk_shape=(1, 2, 3))])},
    "compressed": {"serializer": ShardingCodec(chunk_shape=(1, 2, 3)), "compressors": GzipCodec()},
}


@pytest.mark.parametrize("layout", UNWRITABLE)
def test_layouts_that_cannot_be_written_are_refused(cli, cube, inputs, layout):
    options = {"chunks": CHUNKS, "compressors": None, "fill_value": NAN, "dimension_names": DIMS} | UNWRITABLE[layout]
    attributes = metadata(cube / "sst")["attributes"]
    array = zarr.create_array(
        cube / "sst", shape=(4, 4, 6), dtype="f4", attributes=attributes, overwrite=True, **options
    )
    array[...] = days(1, 2, 3, 4).sst.values
    zarr.consolidate_metadata(cube)
    assert "sst" in refusal(cli, cube, inputs(days(5)))


def labelled(dataset, *labels, dtype=object):
    return dataset.assign(label=("time", np.array(labels, dtype)))


@pytest.mark.parametrize("layout", ["v2", "v3"])
@pytest.mark.parametrize("dtype", [object, "U4"])
def test_text_grows_too(cli, path, tmp_path, layout, dtype):
    cube = write_cube(path, labelled(days(1, 2), "one", "två", dtype=dtype), layout)
    new = write_cube(tmp_path / "new.zarr", labelled(days(3, 4, 5), "", "four", "é", dtype=dtype), layout)
    cli("append", cube, new)
    assert list(read(cube / "label")) == ["one", "två", "", "four", "é"]


def test_text_that_the_cubes_type_cannot_hold_is_refused(cli, path, tmp_path):
    cube = write_cube(path, labelled(days(1, 2), "one", "two", dtype="U3"))
    new = write_cube(tmp_path / "new.zarr", labelled(days(3), "three", dtype="U5"))
    assert "label" in refusal(cli, cube, new)


def test_text_in_shards_is_refused(cli, path, tmp_path):
    labelled(days(1, 2), "one", "two").to_zarr(path, encoding={"label": {"chunks": (1,), "shards": (2,)}})
    assert "text in shards" in refusal(cli, path, write_cube(tmp_path / "new.zarr", labelled(days(3), "three")))


def test_without_a_coordinate_every_step_is_new(cli, path, inputs):
    cube, pattern = write_cube(path, days(1, 2).drop_vars("time")), inputs(days(3).drop_vars("time"))
    for length in [3, 4]:
        assert steps(cli.json("append", cube, pattern, "--dim", "time")) == (1, 0, 0, 0, length)
    assert_holds(cube, days(1, 2, 3, 3).drop_vars("time"))


def test_a_python_store_grows(inputs, backend):
    cube = write_cube(MemoryStore(), days(1, 2, 3, 4), "shards")
    report = chunkscan.append(cube, [write_cube(MemoryStore(), days(7)), inputs(days(5, 6))], backend=backend)
    assert isinstance(report, chunkscan.AppendReport)
    assert steps(report.to_dict()) == (3, 0, 0, 0, 7)
    assert_holds(cube, days(*range(1, 8)))
    with pytest.raises(ValueError, match="read-only"):
        chunkscan.append(cube.with_read_only(True), inputs(days(8)))


def test_icechunk_shows_the_new_steps_once_they_are_committed(inputs):
    repository = icechunk.Repository.create(icechunk.in_memory_storage())
    session = repository.writable_session("main")
    write_cube(session.store, days(1, 2, 3, 4), consolidated=False)
    session.commit("four days")
    session = repository.writable_session("main")
    assert chunkscan.append(session.store, inputs(days(5, 6), days(7))).length == 7
    assert_holds(repository.readonly_session("main").store, days(1, 2, 3, 4), [False])
    session.commit("three more")
    assert_holds(repository.readonly_session("main").store, days(*range(1, 8)), [False])


@pytest.mark.parametrize("layout", ["v3", "shards"])
def test_the_work_does_not_grow_with_the_cube(cli, tmp_path, layout):
    """Apart from the coordinate, which is read whole and here is far smaller than one chunk."""

    def noise(*numbers):
        cells = np.random.default_rng(0).random((len(numbers), 4, 3000), "f4")
        return days(*numbers).drop_vars("wind").assign(sst=(DIMS, cells))

    def work(length):
        cube, shapes = tmp_path / f"{length}.zarr", {"chunks": (1, 4, 3000), "shards": (3, 4, 3000)}
        encoding = {"sst": shapes if layout == "shards" else {"chunks": shapes["shards"]}}
        noise(*range(101 - length, 101)).to_zarr(cube, encoding=encoding)
        closed = {
            file: file.stat().st_ino for number in range(length // 3) for file in cube.glob(f"sst/c/{number}/*/*")
        }
        report = cli.json("append", cube, save(tmp_path / "days", noise(101)))
        assert {file: file.stat().st_ino for file in closed} == closed != {}
        return report["work"]

    short, long = work(4), work(64)
    for counter in ["bytes_read", "bytes_written"]:
        assert 0 < long[counter] < 1.1 * short[counter], counter


def test_the_cells_of_kept_steps_are_not_read(cli, cube, tmp_path):
    old = first_days(tmp_path / "old.zarr", 4)
    for chunk in old.glob("sst/c/*/*/*"):
        chunk.write_bytes(b"damaged")
    assert steps(cli.json("append", cube, old, write_cube(tmp_path / "new.zarr", days(5)))) == (1, 0, 4, 0, 5)
    assert_holds(cube, days(1, 2, 3, 4, 5))
