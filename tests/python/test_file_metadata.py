"""Dimensions, coordinates, names and attributes of files, as their writers' own libraries read them."""

import zipfile

import h5py
import netCDF4
import numpy as np
import pytest
from h5py import h5a, h5f, h5p, h5s, h5t
from scipy.io import netcdf_file

from buckets import contents
from netcdf_files import add, create, read_stored
from stores import assert_same_bits, by_path, metadata, read, statistics, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.nc"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def arrays_in(store):
    folders = (file.parent for file in store.rglob("zarr.json"))
    return {str(folder.relative_to(store)) for folder in folders if metadata(folder)["node_type"] == "array"}


def test_dimensions_that_are_given_only_by_their_numbers(cli, path, output):
    with create(path, time=None, y=2, x=2) as file:
        add(file, "time", ["time"], [0.0, 1, 2])
        add(file, "x", ["x"], [10.0, 20])
        add(file, "turned", ["x", "y"], [[1.0, 2], [3, 4]])
        add(file, "short", ["time", "y"], [[1.0, 2]])
        file.createGroup("g").createDimension("z", 2)
        add(file["g"], "v", ["z", "x"], [[5.0, 6], [7, 8]])
    names = ["turned", "short", "g/v"]
    with h5py.File(path, "a") as file:
        for axis in (axis for name in names for axis in file[name].dims):
            axis.detach_scale(axis[0])
        assert not any("DIMENSION_LIST" in file[name].attrs for name in names)
    found = by_path(cli.json("scan", path))
    cli("rechunk", path, output)
    with netCDF4.Dataset(path) as file:
        assert [found[name]["dimension_names"] for name in names] == [list(file[name].dimensions) for name in names]
    for name in names:
        assert_same_bits(read(output / name), read_stored(path, name))
    selected = statistics(cli, path, "--sel", "x=20")
    assert (selected["turned"], selected["g/v"]) == ((2, 3, 4), (2, 6, 8))


class TestCoordinatesInGroups:
    @pytest.fixture(autouse=True)
    def groups(self, path):
        """Each `depth` has three steps, so that no length tells them apart."""
        with create(path, depth=3) as file:
            add(file, "depth", ["depth"], [1.0, 2, 3])
            for name in ["own", "bare"]:
                file.createGroup(name).createDimension("depth", 3)
            add(file["own"], "depth", ["depth"], [3.0, 4, 5])
            for name in ["inherits", "own/below", "bare", "bare/below"]:
                add(file.createGroup(name), "v", ["depth"], [10.0, 20, 30])

    @pytest.mark.parametrize(("array", "cell"), [("inherits/v", 30), ("own/below/v", 10)])
    def test_that_of_the_dimension_is_used(self, cli, path, array, cell):
        assert statistics(cli, path, "--array", array, "--sel", "depth=3") == {array: (1, cell, cell)}

    @pytest.mark.parametrize("array", ["bare/v", "bare/below/v"])
    def test_that_of_another_dimension_with_the_same_name_is_not(self, cli, path, output, array):
        assert "coordinate" in cli("scan", path, "--array", array, "--sel", "depth=3", status=1).stderr
        assert not cli.json("scan", path, "--array", array, "--domain")["arrays"][0].get("domain_coordinates")
        cli("rechunk", path, output, "--array", array)
        assert arrays_in(output) == {array}


def test_each_dataset_is_selected_by_its_own_scale(cli, path):
    with h5py.File(path, "w") as file:
        for group, heights in {"axes/low": [1, 2, 3, 4], "axes/high": [3, 4, 5, 6], "data": [0, 1, 2, 3]}.items():
            file.create_dataset(f"{group}/z", data=heights).make_scale("z")
        for name in ["low", "high"]:
            file.create_dataset(f"data/{name}", data=[10, 20, 30, 40]).dims[0].attach_scale(file[f"axes/{name}/z"])
    found = statistics(cli, path, "--array", "data/low", "--array", "data/high", "--sel", "z=3")
    assert found == {"data/low": (1, 30, 30), "data/high": (1, 10, 10)}


@pytest.mark.parametrize("is_converted", [False, True], ids=["file", "store"])
def test_companions_may_be_named_by_paths(cli, path, output, tmp_path, is_converted):
    with create(path, n=2, side=2) as file:
        grid, run = file.createGroup("grid"), file.createGroup("runs/first")
        add(grid, "lat", ["n"], [1.0, 2], bounds="edges/lat")
        add(grid.createGroup("edges"), "lat", ["n", "side"], np.ones((2, 2)))
        for group, name in [(grid, "lon"), (file["runs"], "crs"), (run, "area"), (run, "lat"), (file, "crs")]:
            add(group, name, ["n"], [1.0, 2])
        named = {"coordinates": "../../grid/lat /grid/lon", "grid_mapping": "../crs", "cell_measures": "area: ./area"}
        add(run, "v", ["n"], [1.0, 2], **named)
    source = tmp_path / "in.zarr" if is_converted else path
    if is_converted:
        cli("rechunk", path, source)
    cli("rechunk", source, output, "--array", "runs/first/v")
    assert arrays_in(output) == {
        "runs/first/v",
        "runs/first/area",
        "runs/crs",
        "grid/lat",
        "grid/lon",
        "grid/edges/lat",
    }


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_text_attribute_goes_on_after_a_zero_byte(cli, path, output, file_format):
    with create(path, file_format, x=1) as file:
        file.history = np.bytes_(b"made\0\nregridded\0\0, twice")
        add(file, "v", ["x"], [1.0], comment=np.bytes_(b"\0late start"))
    cli("rechunk", path, output)
    found = metadata(output)["attributes"]["history"], metadata(output / "v")["attributes"]["comment"]
    with netCDF4.Dataset(path) as file:
        assert found == (file.history, file["v"].comment) == ("made\nregridded, twice", "late start")


@pytest.mark.parametrize("order", [h5t.ORDER_LE, h5t.ORDER_BE], ids=["little", "big"])
def test_a_bfloat16_attribute_is_no_float16(cli, path, output, order):
    bfloat16 = h5t.IEEE_F32LE.copy()
    bfloat16.set_fields(15, 7, 8, 0, 7)
    bfloat16.set_size(2)
    bfloat16.set_order(order)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", data=np.float32([-96, 6]))
        for name, values in {"missing_value": [-96.0], "limits": [0.375, 2.0**100]}.items():
            h5a.create(dataset.id, name.encode(), bfloat16, h5s.create_simple((len(values),))).write(np.array(values))
        dataset.attrs["half"] = np.float16([0.375, 3])
    assert statistics(cli, path) == {"v": (1, 6, 6)}
    cli("rechunk", path, output)
    attributes = metadata(output / "v")["attributes"]
    assert (np.float32(attributes["limits"]).tolist(), attributes["half"]) == ([0.375, 2.0**100], [0.375, 3])


def test_netcdf3_names_in_latin1(cli, path, output):
    with netcdf_file(path, "w") as file:
        file.createDimension("höhe", 2)
        file.createVariable("höhe", "f", ["höhe"])[:] = [5, 15]
        file.createVariable("débit", "f", ["höhe"])[:] = [1, 2]
        file.variables["débit"].précision = np.int32(3)
    assert "débit".encode("latin1") in path.read_bytes()
    assert statistics(cli, path, "--sel", "höhe=15") == {"höhe": (1, 15, 15), "débit": (1, 2, 2)}
    cli("rechunk", path, output)
    assert metadata(output / "débit")["attributes"]["précision"] == 3


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_netcdf3_names_whose_length_counts_a_zero_byte(cli, path, file_format):
    with create(path, file_format, lat=3) as file:
        add(file, "lat", ["lat"], [1.0, 2, 3])
        add(file, "ozone", ["lat"], np.int16([4, 5, -1]), -1)
    data = path.read_bytes()
    for name in [b"lat", b"ozone", b"_FillValue"]:
        data = data.replace(bytes([len(name)]) + name, bytes([len(name) + 1]) + name)
    path.write_bytes(data)
    assert read_stored(path, "ozone").tolist() == [4, 5, -1]
    assert statistics(cli, path, "--sel", "lat=2..") == {"lat": (2, 2, 3), "ozone": (1, 5, 5)}


class DosName(zipfile.ZipInfo):
    """An entry as Windows names it, without the flag for UTF-8."""

    def _encodeFilenameFlags(self):
        return self.filename.encode("cp437"), self.flag_bits


@pytest.mark.parametrize("entry", [DosName, zipfile.ZipInfo])
@pytest.mark.parametrize("prefix", ["", "Märkte/"])
def test_zip_names_are_code_page_437_unless_flagged(cli, tmp_path, entry, prefix):
    store, archive = tmp_path / "in.zarr", tmp_path / "in.zip"
    for number, name in enumerate(["größe", "grüße", "año/±σ"]):  # noqa: RUF001
        write(store, np.arange(3.0) + number, (2,), name=name)
    with zipfile.ZipFile(archive, "w") as file:
        for key, data in contents(store).items():
            file.writestr(entry(prefix + key), data)
    assert statistics(cli, archive) == statistics(cli, store)
    cli("verify", archive)


@pytest.mark.parametrize("libver", [h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST], ids=["earliest", "latest"])
@pytest.mark.parametrize("sizes", [(4, 4), (4, 8), (8, 4)], ids=str)
def test_hdf5_with_addresses_or_lengths_of_four_bytes(cli, path, output, libver, sizes):
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_sizes(*sizes)
    access.set_libver_bounds(libver, h5f.LIBVER_LATEST)
    cells = np.arange(1, 601, dtype="i2").reshape(30, 20)
    layouts = {
        "plain": {},
        "single": {"chunks": cells.shape, "compression": "gzip"},
        "fixed": {"chunks": (2, 2), "shuffle": True, "compression": "gzip"},
        "g/extensible": {"chunks": (2, 2), "maxshape": (None, 20)},
        "g/btree": {"chunks": (2, 2), "maxshape": (None, None), "compression": "gzip"},
    }
    notes = {f"note{number}": f"text {number}" for number in range(12)}
    with h5py.File(h5f.create(bytes(path), fcpl=creation, fapl=access)) as file:
        for name, layout in layouts.items():
            file.create_dataset(name, data=cells, **layout)
        file.create_dataset("unwritten", (4,), "i2", fillvalue=-1)
        file.create_dataset("y", data=np.arange(30.0)).make_scale("y")
        file["fixed"].dims[0].attach_scale(file["y"])
        file["fixed"].attrs.update(notes)
        file["text"] = ["a", "två"]
    cli("rechunk", path, output, "--chunks", "auto")
    for name in layouts:
        assert_same_bits(read(output / name), cells)
    assert (read(output / "text").tolist(), read(output / "unwritten").tolist()) == (["a", "två"], [-1] * 4)
    assert notes.items() <= metadata(output / "fixed")["attributes"].items()
    assert statistics(cli, path, "--array", "fixed", "--sel", "y=29") == {"fixed": (20, 581, 600)}
