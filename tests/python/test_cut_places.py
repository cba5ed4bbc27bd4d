"""After a cut or a join, what says where the cells lie, and how many there are, is still true."""

import json
import math

import netCDF4
import numpy as np
import pytest
import zarr

from netcdf_files import add, create
from processes import python
from stores import assert_same_bits, read, write

pytestmark = pytest.mark.filterwarnings("ignore")

# GDAL's order: x of the corner, its change with the column and with the row, then the same for y.
NORTH_UP = [-3000, 20, 0, 9000, 0, -50]
TURNED = [-3000, 20, 4, 9000, 2, -50]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def attributes(path):
    return zarr.open(path, mode="r").attrs.asdict()


def moved(transform, row, column):
    x, x_column, x_row, y, y_column, y_row = transform
    return [x + column * x_column + row * x_row, x_column, x_row, y + column * y_column + row * y_row, y_column, y_row]


def affine(transform):
    return [transform[index] for index in (1, 2, 0, 4, 5, 3)]


def geotransform(store):
    return [float(word) for word in attributes(store / "spatial_ref")["GeoTransform"].split()]


def raster(path, transform, *, rows=7, is_bottom_up=False, dims=("band", "y", "x")):
    lengths = {"band": 2, "y": rows, "x": 9}
    northings = transform[3] + transform[5] * (np.arange(rows) + 0.5)
    with create(path, **lengths) as file:
        add(file, "spatial_ref", [], np.int32(0), GeoTransform=" ".join(map(str, transform)) + " ")
        add(file, "v", dims, np.ones([lengths[name] for name in dims]), grid_mapping="spatial_ref")
        if transform is not TURNED:
            add(file, "y", ["y"], northings[::-1] if is_bottom_up else northings, axis="Y")
            add(file, "x", ["x"], transform[0] + transform[1] * (np.arange(9) + 0.5), axis="X")
    return path


@pytest.mark.parametrize("transform", [NORTH_UP, TURNED], ids=["north up", "turned"])
@pytest.mark.parametrize(
    ("cut", "row", "column"), [("y=3:5", 3, 0), ("x=-2:", 0, 7), ("y=1:,x=4,band=1", 1, 4), ("band=1", 0, 0)]
)
def test_a_geotransform_starts_at_the_corner_of_the_cut(cli, tmp_path, output, transform, cut, row, column):
    cli("rechunk", raster(tmp_path / "in.nc", transform), output, "--isel", cut)
    assert geotransform(output) == moved(transform, row, column)


def test_a_geotransform_follows_axes_that_are_stored_in_another_order(cli, tmp_path, output):
    cli("rechunk", raster(tmp_path / "in.nc", NORTH_UP, dims=("y", "x", "band")), output, "--isel", "y=2:,x=5:,band=1")
    assert geotransform(output) == moved(NORTH_UP, 2, 5)


@pytest.mark.parametrize(("cut", "rows_above"), [("y=1:5", 2), ("y=4:", 0), ("y=:1", 6)])
def test_a_bottom_up_raster_has_its_corner_at_its_last_row(cli, tmp_path, output, cut, rows_above):
    cli("rechunk", raster(tmp_path / "in.nc", NORTH_UP, is_bottom_up=True), output, "--isel", cut)
    assert geotransform(output) == moved(NORTH_UP, rows_above, 0)
    assert geotransform(output)[3] == read(output / "y").max() + 25


@pytest.mark.parametrize("is_bottom_up", [False, True], ids=["top down", "bottom up"])
def test_joined_strips_have_the_corner_of_the_northern_one(cli, tmp_path, output, is_bottom_up):
    north = raster(tmp_path / "north.nc", NORTH_UP, rows=3, is_bottom_up=is_bottom_up)
    south = raster(tmp_path / "south.nc", moved(NORTH_UP, 3, 0), is_bottom_up=is_bottom_up)
    cli("concat", *([south, north] if is_bottom_up else [north, south]), "--dim", "y", "--output", output)
    assert geotransform(output) == NORTH_UP


@pytest.mark.parametrize("holder", ["v", ""], ids=["array", "group"])
def test_the_spatial_attributes_follow_a_cut_and_a_join(cli, tmp_path, holder):
    store = write(tmp_path / "in.zarr", np.ones((7, 9, 2)), (4, 4, 2), name="v", dimension_names=["row", "col", "band"])
    spatial = {"spatial:dimensions": ["row", "col"], "spatial:shape": [7, 9], "spatial:transform": affine(TURNED)}
    zarr.open(store / holder).attrs.update(spatial)
    cli("rechunk", store, tmp_path / "cut.zarr", "--isel", "row=2:5,col=1:,band=1")
    changes = {"spatial:shape": [3, 8], "spatial:transform": affine(moved(TURNED, 2, 1))}
    assert attributes(tmp_path / "cut.zarr" / holder) == spatial | changes
    cli("concat", store, store, "--dim", "col", "--output", tmp_path / "joined.zarr")
    assert attributes(tmp_path / "joined.zarr" / holder) == spatial | {"spatial:shape": [7, 18]}


class TestNCZarr:
    CELLS = np.arange(20.0).reshape(5, 4)

    @pytest.fixture
    def store(self, tmp_path):
        with netCDF4.Dataset(f"{(tmp_path / 'in.zarr').as_uri()}#mode=nczarr,file", "w") as file:
            file.createDimension("time", 5)
            file.createDimension("x", 4)
            add(file, "v", ["time", "x"], self.CELLS)
            file.createGroup("g").createDimension("z", 4)
            add(file["g"], "w", ["time", "z"], self.CELLS)
        return tmp_path / "in.zarr"

    def as_netcdf_reads(self, store):
        """In a child, since wrong lengths can crash the library."""
        code = """
            import json, sys, netCDF4
            file = netCDF4.Dataset(sys.argv[1])
            print(json.dumps([file[name][:].tolist() for name in ["v", "g/w"]]))
        """
        return json.loads(python(code, f"{store.as_uri()}#mode=nczarr,file"))

    def test_a_cut(self, cli, store, output):
        cli("rechunk", store, output, "--isel", "time=3:,x=1:")
        assert self.as_netcdf_reads(output) == [self.CELLS[3:, 1:].tolist(), self.CELLS[3:].tolist()]

    def test_a_join(self, cli, store, output):
        cli("concat", store, store, "--dim", "time", "--output", output)
        assert self.as_netcdf_reads(output) == [self.CELLS.tolist() * 2] * 2


class TestPyramids:
    # How many of the finest pixels one pixel covers along y and x. The labels begin at the image's second level.
    FACTORS = (("0", 1, 1), ("1", 2, 3), ("2", 4, 9), ("labels/nuclei/0", 2, 3), ("labels/nuclei/1", 4, 9))
    PIXEL = 0.25

    def cells(self, down, across):
        return np.arange(1, 1 + 2 * 21 * 40, dtype="u2").reshape(2, 21, 40)[:, ::down, ::across]

    @pytest.fixture(params=[2, 3])
    def store(self, request, tmp_path):
        def group(path, content):
            content = content if request.param == 2 else {"ome": content | {"version": "0.5"}}
            zarr.create_group(store / path, zarr_format=request.param, attributes=content)

        store, images = tmp_path / "in.zarr", {}
        for path, down, across in self.FACTORS:
            image, _, level = path.rpartition("/")
            scale = {"type": "scale", "scale": [1, down * self.PIXEL, across * self.PIXEL]}
            images.setdefault(image, []).append({"path": level, "coordinateTransformations": [scale]})
            write(store / path, self.cells(down, across), (2, 16, 32), 0, zarr_format=request.param)
        axes = [{"name": "c", "type": "channel"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
        for image, levels in images.items():
            label = {"image-label": {}} if image else {}
            group(image, {"multiscales": [{"version": "0.4", "axes": axes, "datasets": levels}]} | label)
        group("labels", {"labels": ["nuclei"]})
        return store

    def translation(self, output, path):
        image, _, name = path.rpartition("/")
        content = attributes(output / image)
        [level] = [it for it in content.get("ome", content)["multiscales"][0]["datasets"] if it["path"] == name]
        return level["coordinateTransformations"][-1].get("translation", [0, 0, 0])

    @pytest.mark.parametrize(("y", "x"), [((5, 14), (10, 19)), ((20, 21), (37, 40))], ids=["inside", "last pixels"])
    def test_every_level_is_cut_to_the_box_rounded_outward(self, cli, store, output, y, x):
        cli("rechunk", store, output, "--isel", "c=1,y={}:{},x={}:{}".format(*y, *x))
        for path, down, across in self.FACTORS:
            rows = slice(y[0] // down, math.ceil(y[1] / down))
            columns = slice(x[0] // across, math.ceil(x[1] / across))
            assert_same_bits(read(output / path), self.cells(down, across)[1:, rows, columns])
            corner = [rows.start * down * self.PIXEL, columns.start * across * self.PIXEL]
            assert self.translation(output, path)[1:] == corner, path

    def test_indices_count_in_the_finest_level_that_was_chosen(self, cli, store, output):
        cli("rechunk", store, output, "--array", "1", "--array", "2", "--isel", "y=3:6,x=-4:")
        assert_same_bits(read(output / "1"), self.cells(2, 3)[:, 3:6, 10:])
        assert_same_bits(read(output / "2"), self.cells(4, 9)[:, 1:3, 3:])
