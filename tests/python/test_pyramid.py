"""Pyramids, held to tensorstore, ome-zarr-models and zarr-cm."""

import numpy as np
import ome_zarr_models
import pytest
import tensorstore as ts
import xarray as xr
import zarr
from zarr_cm import multiscales

import chunkscan
from stores import assert_same_bits, chunk_files, read, read_dataset, write
from test_reduce import save, sea

CELLS = np.random.default_rng(0).integers(0, 60000, (2, 5, 37, 53)).astype("u2")
CELLS[..., 16:, 32:] = 0


def write_image(path, zarr_format, **layout):
    """With odd names for its levels, a translation, channels and labels."""
    axes = [{"name": "c", "type": "channel"}, *({"name": name, "type": "space"} for name in "zyx")]
    for group, cells, own in [
        (
            path,
            CELLS,
            {"omero": {"channels": [{"color": "FF0000", "window": {"min": 0, "max": 9, "start": 0, "end": 9}}] * 2}},
        ),
        (path / "labels/cells", (CELLS >> 13).astype("u1"), {"image-label": {}}),
    ]:
        levels = []
        for number in range(2):
            scale = {"type": "scale", "scale": [1, 2, 0.5 * 3**number, 0.5 * 3**number]}
            levels.append(
                {
                    "path": f"s{number}",
                    "coordinateTransformations": [scale, {"type": "translation", "translation": [0, 0, 10, 20]}],
                }
            )
        image = {"axes": axes, "datasets": levels}
        attributes = {"multiscales": [image | {"version": "0.4"}]} | own
        names = {}
        if zarr_format == 3:
            attributes, names = (
                {"ome": {"version": "0.5", "multiscales": [image]} | own},
                {"dimension_names": list("czyx")},
            )
        zarr.open_group(group, mode="a", zarr_format=zarr_format, attributes=attributes)
        for number in range(2):
            level = cells[..., :: 3**number, :: 3**number]
            write(
                group / f"s{number}", level, (1, 2, 8, 16), 0, dense=False, zarr_format=zarr_format, **names, **layout
            )
    listing = {"labels": ["cells"]}
    labels = zarr.open_group(path / "labels", mode="a", zarr_format=zarr_format)
    labels.attrs.update(listing if zarr_format == 2 else {"ome": {"version": "0.5"} | listing})
    return path


def levels_of(group):
    return group.attrs["ome"]["multiscales"][0]["datasets"]


@pytest.mark.parametrize(("zarr_format", "layout"), [(2, {}), (3, {"shards": (1, 2, 16, 32)})], ids=["0.4", "0.5"])
@pytest.mark.parametrize(("op", "method"), [(None, "mean"), ("max", "max"), ("nearest", "stride")])
def test_an_image_gets_new_levels_and_so_do_its_labels(tmp_path, backend, zarr_format, layout, op, method):
    store = write_image(tmp_path / "in.zarr", zarr_format, **layout)
    chunkscan.pyramid(store, tmp_path / "out.zarr", dims=["z", "y", "x"], op=op, backend=backend)
    root = zarr.open_group(tmp_path / "out.zarr", mode="r")
    ome_zarr_models.open_ome_zarr(root)
    assert sorted(root) == ["0", "1", "2", "3", "labels"]
    for group, cells, how in [(root, CELLS, method), (root["labels/cells"], (CELLS >> 13).astype("u1"), "stride")]:
        for number, level in enumerate(levels_of(group)):
            factors = [1, *[2**number] * 3]
            assert_same_bits(group[level["path"]][:], ts.downsample(ts.array(cells), factors, how).read().result())
            assert group[level["path"]].shards is not None or not layout
        scale, translation = levels_of(group)[2]["coordinateTransformations"]
        assert scale["scale"] == [1, 8, 2, 2]
        assert translation["translation"] == ([0, 0, 10, 20] if how == "stride" else [0, 3, 10.75, 20.75])


def test_a_projection_of_an_image_is_an_image(tmp_path):
    chunkscan.reduce(write_image(tmp_path / "in.zarr", 2), tmp_path / "out.zarr", over="z", op="max")
    root = zarr.open_group(tmp_path / "out.zarr", mode="r")
    ome_zarr_models.open_ome_zarr(root)
    assert_same_bits(root["s0"][:], CELLS.max(1))
    assert levels_of(root)[1]["coordinateTransformations"][0]["scale"] == [1, 1.5, 1.5]
    with pytest.warns(UserWarning, match="no OME-Zarr image"):
        chunkscan.reduce(tmp_path / "in.zarr", tmp_path / "row.zarr", over="z,y", op="max")
    assert "ome" not in zarr.open_group(tmp_path / "row.zarr", mode="r").attrs


@pytest.mark.parametrize("source", ["v2.zarr", "v3.zarr", "file.nc"])
def test_a_cube_keeps_its_packing_its_flags_and_its_grid(tmp_path, backend, source):
    dataset = sea(steps=40)
    dataset["ice"] = (dataset.depth % 3).assign_attrs(flag_values=[0, 1, 2])
    dataset["crs"] = ((), 0, {"GeoTransform": "-1 2 0 8.5 0 -1"})
    dataset.sst.attrs["grid_mapping"] = "crs"
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -32768}
    if source.endswith(".nc"):
        dataset.to_netcdf(tmp_path / source, encoding={"sst": packing | {"chunksizes": (8, 9, 13), "zlib": True}})
    else:
        save(tmp_path / source, dataset, int(source[1]), **packing)
    report = chunkscan.pyramid(tmp_path / source, tmp_path / "out.zarr", levels=3, backend=backend)

    root = zarr.open_group(tmp_path / "out.zarr", mode="r")
    assert [level["asset"] for level in multiscales.validate(root.attrs["multiscales"])["layout"]] == ["0", "1", "2"]
    finest, coarsest = read_dataset(tmp_path / "out.zarr/0"), read_dataset(tmp_path / "out.zarr/2")
    xr.testing.assert_allclose(finest, dataset, atol=0.0051)
    np.testing.assert_allclose(coarsest.sst, finest.sst.coarsen(lat=4, lon=4, boundary="pad").mean(), atol=0.0051)
    np.testing.assert_array_equal(coarsest.ice, dataset.ice[::4, ::4])
    assert (root["2/sst"].dtype, coarsest.crs.GeoTransform) == ("i2", "-1 8 0 8.5 0 -4")
    assert (coarsest.lat.values.tolist(), coarsest.lon.values.tolist()) == ([6.5, 2.5, -1.5], [3, 11, 19, 27])
    stored_bytes = 40 * 9 * 13 * 2 if source.endswith(".nc") else 40 * 12 * 15 * 2
    assert report.work.bytes_decoded < 1.25 * stored_bytes


def test_a_mean_never_becomes_the_marker(tmp_path):
    write(tmp_path / "in", np.int8([[4, 6, 5, 5, 3, 6], [5, 5, 5, 5, 6, 5]]), (2, 2), 5)
    chunkscan.pyramid(tmp_path / "in", tmp_path / "out", levels=2)
    assert read(tmp_path / "out/1/data").tolist() == [[6, 5, 6]]


def test_what_is_absent_stays_absent_and_a_pyramid_gets_no_second_one(tmp_path):
    zarr.create_array(tmp_path / "in", shape=(1 << 30, 1 << 30), chunks=(64, 64), dtype="f4", fill_value=np.nan)[
        70, 70
    ] = 3
    report = chunkscan.pyramid(tmp_path / "in", tmp_path / "out")
    assert [array.stored for array in report.arrays] == [1] * 24
    assert (len(chunk_files(tmp_path / "out/0/data")), read(tmp_path / "out/24/data")[0, 0]) == (1, 3)
    with pytest.raises(ValueError, match="group of its finest"):
        chunkscan.pyramid(tmp_path / "out", tmp_path / "again")
    chunkscan.pyramid(tmp_path / "out/0", tmp_path / "again", levels=2)


def test_rows_and_columns_are_found_by_name_before_the_colours(tmp_path):
    cells = np.broadcast_to(np.array([200, 100, 10], "u1"), (6, 4, 3))
    zarr.create_group(tmp_path / "rgb.zarr").create_array("v", data=cells, dimension_names=("Y", "X", "S"))
    chunkscan.pyramid(tmp_path / "rgb.zarr", tmp_path / "levels.zarr", levels=2)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "levels.zarr/1/v"), cells[::2, ::2])
