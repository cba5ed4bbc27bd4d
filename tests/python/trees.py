"""Hierarchies of groups whose arrays share the dimension `time`."""

import numpy as np
import zarr

from stores import NAN, read

DAYS = {"units": "days since 2019-12-31"}


def write_tree(path, arrays, version=3, layouts=None, *, consolidated=False):
    """`arrays` has the cells by path. Those named `time` are coordinates. Empty chunks are stored too."""
    root = zarr.open_group(path, mode="a", zarr_format=version)
    for name, cells in arrays.items():
        cells = np.array(cells, "f8")
        dimensions = ["time", "x"][: cells.ndim]
        attributes = DAYS if name.rpartition("/")[2] == "time" else {}
        if version == 2:
            named = {"attributes": attributes | {"_ARRAY_DIMENSIONS": dimensions}}
        else:
            named = {"attributes": attributes, "dimension_names": dimensions}
        layout = (layouts or {}).get(name, {"chunks": (4, *cells.shape[1:])})
        root.create_array(name, data=cells, fill_value=NAN, config={"write_empty_chunks": True}, **named, **layout)
    if consolidated:
        zarr.consolidate_metadata(path)
    return path


def series(group, *numbers):
    """A coordinate with these days, and an array whose cells tell them."""
    prefix = f"{group}/" if group else ""
    return {f"{prefix}time": numbers, f"{prefix}v": [10 * number for number in numbers]}


def assert_tree_holds(path, arrays):
    for name, cells in arrays.items():
        np.testing.assert_array_equal(read(path / name), np.array(cells, "f8"), name, strict=True)


def assert_summary_is_true(group):
    """Its consolidated metadata lists the arrays that are there, as they are."""

    def arrays(use_consolidated):
        members = zarr.open_group(group, mode="r", use_consolidated=use_consolidated).members(max_depth=None)
        return {
            name: (node.shape, node.chunks, node.dtype, dict(node.attrs))
            for name, node in members
            if isinstance(node, zarr.Array)
        }

    assert arrays(True) == arrays(False)
