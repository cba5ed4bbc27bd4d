"""Each channel of an OME image keeps its entry in `omero`."""

import numpy as np
import pytest
import zarr

from stores import read, write

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.parametrize("zarr_format", [2, 3])]


def write_image(path, zarr_format, *wavelengths):
    """Two levels, whose cells hold their channel's wavelength."""
    axes = [{"name": "c", "type": "channel"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
    scales = [[{"type": "scale", "scale": [1.0, size, size]}] for size in [1.0, 2.0]]
    levels = [{"path": str(level), "coordinateTransformations": scale} for level, scale in enumerate(scales)]
    image, omero = {"axes": axes, "datasets": levels}, {"channels": [{"label": str(each)} for each in wavelengths]}
    if zarr_format == 2:
        attributes, names = {"multiscales": [image | {"version": "0.4"}], "omero": omero}, None
    else:
        attributes, names = {"ome": {"version": "0.5", "multiscales": [image], "omero": omero}}, list("cyx")
    zarr.create_group(path, zarr_format=zarr_format, attributes=attributes)
    for level, edge in enumerate([4, 2]):
        cells = np.multiply.outer(wavelengths, np.ones((edge, edge))).astype("u2")
        write(path / str(level), cells, (1, 2, 2), 0, zarr_format=zarr_format, dimension_names=names)
    return path


def assert_channels(image, expected):
    attributes = zarr.open_group(image, mode="r").attrs.asdict()
    assert [int(channel["label"]) for channel in attributes.get("ome", attributes)["omero"]["channels"]] == expected
    assert read(image / "0")[:, 0, 0].tolist() == read(image / "1")[:, 0, 0].tolist() == expected


def test_a_cut(cli, tmp_path, zarr_format):
    image = write_image(tmp_path / "in.zarr", zarr_format, 405, 488, 561, 640)
    assert cli.json("rechunk", image, tmp_path / "out.zarr", "--isel=c=1:3")["warnings"] == []
    assert_channels(tmp_path / "out.zarr", [488, 561])


@pytest.mark.parametrize(("flags", "expected"), [([], [405, 488, 640]), (["--isel=c=1:"], [488, 640])])
def test_a_join(cli, tmp_path, zarr_format, flags, expected):
    images = [
        write_image(tmp_path / "a.zarr", zarr_format, 405, 488),
        write_image(tmp_path / "b.zarr", zarr_format, 640),
    ]
    cli("concat", *images, "--dim=c", *flags, "--output", tmp_path / "out.zarr")
    assert_channels(tmp_path / "out.zarr", expected)


def test_an_append(cli, tmp_path, zarr_format):
    image = write_image(tmp_path / "a.zarr", zarr_format, 405, 488)
    cli("append", image, write_image(tmp_path / "b.zarr", zarr_format, 640), "--dim=c")
    assert_channels(image, [405, 488, 640])
