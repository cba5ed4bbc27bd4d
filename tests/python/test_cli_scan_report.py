"""What `scan` takes as missing, and how it reports: JSON, lists, the table and the map."""

import struct
import zlib
from collections import Counter

import numpy as np
import pytest
import zarr

import stores
from stores import NAN, by_path, patches, reference_scan, write, write_ocean


def data_cells(cli, path, *flags):
    """With one cell to a chunk, the chunks with data are the cells of data."""
    [array] = cli.json("scan", path, "--list", "data", *flags)["arrays"]
    return [index for [index] in array["listed"]], array["missing"]


@pytest.mark.parametrize(
    ("options", "rule", "valid", "markers"),
    [
        ({}, "auto", [1, 2, 3, 4], []),
        ({}, "nan", [0, 1, 2, 3, 4], []),
        ({}, "-1", [0, 1, 3, 4], [-1]),
        ({}, "-0.0", [0, 2, 3, 4], [0]),
        ({}, "0.1", [0, 1, 2, 4], [np.float32(0.1)]),
        ({}, "inf", [0, 1, 2, 3], ["Infinity"]),
        ({"attributes": {"missing_value": [-1, 0.1]}}, "auto", [0, 1, 4], [-1, np.float32(0.1)]),
        ({"attributes": {"missing_value": -1}}, "fill", [1, 2, 3, 4], [0]),
        ({"attributes": {"missing_value": -1}, "zarr_format": 2}, "auto", [1, 3, 4], [-1, 0]),
        ({"attributes": {"_FillValue": "AAAAAAAA8L8="}}, "auto", [0, 1, 3, 4], [-1]),
        ({"attributes": {"_FillValue": NAN}}, "auto", [0, 1, 2, 3, 4], []),
        ({"dimension_names": ["x"]}, "auto", [0, 1, 2, 3, 4], []),
        ({"dimension_names": ["y"]}, "auto", [1, 2, 3, 4], []),
        ({"zarr_format": 2, "fill": None}, "auto", [0, 1, 2, 3, 4], []),
        ({"zarr_format": 2, "fill": None}, "fill", [0, 1, 2, 3, 4], []),
    ],
)
def test_rule(cli, tmp_path, options, rule, valid, markers):
    write(tmp_path / "x", np.array([0, -0.0, -1, 0.1, np.inf, NAN], "f4"), (1,), **({"fill": 0} | options))
    found, missing = data_cells(cli, tmp_path, "--empty", rule)
    assert found == valid
    assert set(missing) == {"NaN", *(marker if isinstance(marker, str) else float(marker) for marker in markers)}


@pytest.mark.parametrize("marker", [1.5, 257, -255, "one", None])
def test_an_attribute_that_the_integer_type_cannot_hold_is_ignored(cli, tmp_path, marker):
    write(tmp_path, np.array([1, 2, 255], "u1"), (1,), 0, attributes={"missing_value": [marker, 255.0]})
    assert data_cells(cli, tmp_path) == ([0, 1], [255])


@pytest.mark.parametrize(("dtype", "marker"), [("u8", 2**64 - 2), ("i8", -(2**63) + 2)])
def test_64_bit_markers_are_exact(cli, tmp_path, dtype, marker):
    write(tmp_path, np.array([marker - 1, marker, marker + 1], dtype), (1,), 0, attributes={"_FillValue": marker})
    assert data_cells(cli, tmp_path) == ([0, 2], [marker])
    assert data_cells(cli, tmp_path, "--empty", marker + 1)[0] == [0, 1]
    [array] = cli.json("scan", tmp_path, "--stats")["arrays"]
    assert (array["min"], array["max"]) == (marker - 1, marker + 1)


@pytest.mark.parametrize(
    ("cells", "extremes"), [([0.0, -0.0], "-0.0 0.0"), ([np.inf, -np.inf], "-Infinity Infinity"), ([NAN], "None None")]
)
def test_extremes(cli, tmp_path, cells, extremes):
    write(tmp_path, cells, (2,))
    [array] = cli.json("scan", tmp_path, "--stats")["arrays"]
    assert f"{array['min']} {array['max']}" == extremes


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_valid_cells_are_those_that_xarray_does_not_mask(cli, tmp_path, zarr_format):
    report = cli.json("scan", write_ocean(tmp_path, zarr_format), "--stats")
    dataset, found = stores.read_dataset(tmp_path), by_path(report)
    for name in ["sst", "ice", "depth", "wave", "time", "y", "x"]:
        assert found[name]["valid"] == dataset[name].count(), name
    assert [array["path"] for array in report["skipped"]] == ["code", "label", "note"]
    assert report["errors"] == report["warnings"] == []


def test_lists_part_the_grid(cli, tmp_path):
    write(tmp_path, np.array([1, 1, 0, 0, NAN, 0, 0, 0, 0, 2]), (2,), 0)
    (tmp_path / "c/3").unlink()
    for kind, chunks in {"data": [0, 4], "empty": [1, 2, 3], "prunable": [1]}.items():
        [array] = cli.json("scan", tmp_path, "--list", kind)["arrays"]
        assert array["listed"] == [[chunk] for chunk in chunks]
        lines = cli("scan", tmp_path, "--list", kind).stdout.splitlines()
        assert [line for line in lines if "\t" in line] == [f".\t{chunk}" for chunk in chunks]
    assert array["prunable_bytes"] == (tmp_path / "c/1").stat().st_size


def test_array_flag_picks_arrays_and_groups(cli, tmp_path):
    for name in ["a", "ab", "deep/b", "deep/er/c"]:
        write(tmp_path / name, [1.0], (1,))
    report = cli.json("scan", tmp_path, "--array", "a", "--array", "/deep/", "--array", "deep/b")
    assert list(by_path(report)) == ["a", "deep/b", "deep/er/c"]
    assert "absent" in cli("scan", tmp_path, "--array", "absent", status=1).stderr
    assert cli.json("scan", tmp_path / "deep", "--array", "../a", status=1)["arrays"] == []


def test_table(cli, tmp_path):
    done = cli("scan", write_ocean(tmp_path, 2), "--domain", "--backend", "cpu")
    counts, domains, summary = done.stdout.split("\n\n")
    header, *rows = counts.splitlines()
    names = [row.split()[0] for row in rows]
    assert set(names[-3:]) == {"time", "y", "x"}

    expected, depth = reference_scan(patches()), rows[names.index("depth")]
    for column in ["chunks", "stored", "empty", "prunable"]:
        assert depth[: header.index(column) + len(column)].endswith(f" {expected[column]}")
    assert "-9999" in depth[header.index("missing") :]

    [domain] = [row for row in domains.splitlines() if row.startswith("depth")]
    assert all(part in domain for part in ["1:5", "3:13", "5:16", "51.5", "2020-01-02"]), domain
    assert all(part in summary for part in ["prune would free", "Skipped", "label", "cpu"])
    assert done.stderr == ""


def test_backend_is_reported(cli, tmp_path, backend):
    write(tmp_path, patches())
    report = cli.json("scan", tmp_path, "--no-shortcuts", "--backend", backend)
    assert report["backend"] == backend
    assert report["work"]["chunks_reduced_on_gpu"] == (report["arrays"][0]["stored"] if backend == "gpu" else 0)


def png_colours(file):
    """The number of pixels of each colour in an 8-bit RGB image."""
    data, position, parts = file.read_bytes(), 8, {}
    assert data.startswith(b"\x89PNG")
    while position < len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        parts[kind] = parts.get(kind, b"") + data[position + 8 : position + 8 + length]
        position += length + 12
    _, height, depth, colour_type = struct.unpack_from(">IIBB", parts[b"IHDR"])
    assert (depth, colour_type) == (8, 2)
    above, pixels = None, []
    for kind, *row in np.frombuffer(zlib.decompress(parts[b"IDAT"]), "u1").reshape(height, -1).tolist():
        row, above = [0, 0, 0, *row], above or [0] * (len(row) + 3)
        for at in range(3, len(row) if kind else 0):
            left, up, corner = row[at - 3], above[at], above[at - 3]
            if kind == 4:
                guess = min(left, up, corner, key=lambda near, aim=left + up - corner: abs(aim - near))
            else:
                guess = (left, up, (left + up) // 2)[kind - 1]
            row[at] = (row[at] + guess) % 256
        pixels += row[3:]
        above = row
    return Counter(zip(pixels[::3], pixels[1::3], pixels[2::3], strict=True))


def test_map_gives_each_kind_of_chunk_its_share(cli, tmp_path):
    store = write(tmp_path / "a.zarr", [[1] * 2 + [NAN] * 4 + [0] * 8] * 8, (1, 1), 0, dense=False)
    cli("scan", store, "--map", tmp_path / "map.png")
    pixels = png_colours(tmp_path / "map.png")
    del pixels[255, 255, 255]
    absent, stored_empty, data = sorted(pixels.values(), reverse=True)[:3]
    assert (round(absent / data), round(stored_empty / data)) == (4, 2)


def test_map_of_awkward_arrays(cli, tmp_path):
    store = tmp_path / "a.zarr"
    write(store / "scalar", 1.0, ())
    write(store / "no cells", np.zeros((0, 3)), (1, 1))
    stores.edit_metadata(write(store / ("vast海" * 20), [[1.0]], (1, 1)), shape=[2**31, 2**31])
    cli("scan", store, "--map", tmp_path / "map.png")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_map_replaces_nothing_but_a_picture(cli, tmp_path):
    store, notes = write(tmp_path / "a.zarr", [1.0], (1,)), tmp_path / "notes.png"
    notes.write_text("not a picture")
    cli("scan", store, "--map", notes, status=1)
    assert notes.read_text() == "not a picture"


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("change", ["appended", "added", "removed", "new fill"])
def test_stale_consolidated_metadata_gets_a_warning(cli, tmp_path, zarr_format, change):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format)
    for name in "ab":
        write(tmp_path / name, [1.0], (1,), zarr_format=zarr_format)
    zarr.consolidate_metadata(tmp_path)
    assert cli("scan", tmp_path).stderr == ""

    valid = {"a": 1, "b": 1}
    if change == "appended":
        valid["b"] = zarr.open_array(tmp_path / "b").append(np.ones(2))[0]
    elif change == "added":
        valid[write(tmp_path / "c", [1.0], (1,), zarr_format=zarr_format).name] = 1
    elif change == "removed":
        del group["b"], valid["b"]
    else:
        stores.edit_metadata(tmp_path / "b", fill_value=1.0)
        valid["b"] = 0
    assert "stale" in cli("scan", tmp_path).stderr
    assert {path: array["valid"] for path, array in by_path(cli.json("scan", tmp_path, "--stats")).items()} == valid
