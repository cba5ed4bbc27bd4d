"""What rechunk changes besides the chunks: codecs, extent, companions and OME's attributes."""

import importlib.util
import warnings

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from ome_zarr_models import v05
from zarr.codecs import ScaleOffset, ZstdCodec
from zarr.codecs import numcodecs as v3_numcodecs

import chunkscan
import stores
from stores import assert_same_bits, chunk_files, metadata, patches, read, read_dataset, snapshot, write, write_ocean

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.mark.parametrize("compressor", ["none", "zstd:9", "gzip", "blosc-lz4", "blosc-zstd:3"])
@pytest.mark.parametrize(
    ("layout", "checksum"),
    [
        ("v2-delta-fortran", False),
        ("v2-delta-big-endian", False),
        ("v3-two-transposes", False),
        ("v3-big-endian", True),
    ],
)
def test_a_compressor_replaces_the_whole_chain(tmp_path, layout, compressor, checksum):
    cells, out = stores.LAYOUTS[layout].write(tmp_path / "a", dense=False), tmp_path / "b.zarr"
    chunkscan.rechunk(tmp_path / "a", out, compressor=compressor, checksum=checksum, verify=True)
    assert_same_bits(read(out), cells)
    found, expected = metadata(out), [compressor.split(":")[0].split("-")[0]][compressor == "none" :]
    if found["zarr_format"] == 2:
        assert (found["order"], found["dtype"][0]) == ("C", "<")
        names = [codec["id"] for codec in [*(found["filters"] or []), found["compressor"]] if codec]
        assert names == expected
    else:
        assert [codec["name"] for codec in found["codecs"]] == ["bytes", *expected] + ["crc32c"] * checksum
    assert_same_bits(stores.read_with_tensorstore(out), cells)


@pytest.mark.parametrize("layout", ["v2-raw", "v2-blosc", "v3-raw", "v3-gzip-crc32c", "shards-index-first"])
def test_a_checksum_shows_a_flipped_bit(tmp_path, layout):
    cells, out = stores.LAYOUTS[layout].write(tmp_path / "a", dense=False), tmp_path / "b.zarr"
    chunkscan.rechunk(tmp_path / "a", out, checksum=True, shards="keep", zarr_format=3)
    assert_same_bits(read(out), cells)
    assert str(metadata(out)).count("crc32c") == 1 + layout.startswith("shards")
    data = bytearray((file := out / chunk_files(out)[0]).read_bytes())
    data[10] ^= 1
    file.write_bytes(data)
    assert len(chunkscan.verify(out).arrays[0].damaged) == 1


def test_a_checksum_needs_v3(cli, tmp_path):
    store = write(tmp_path / "a", [1.0], (1,), zarr_format=2)
    assert "--zarr-format 3" in cli("rechunk", store, tmp_path / "b.zarr", "--checksum", status=1).stderr


@pytest.mark.parametrize("compressor", ["brotli", "zstd:99", "gzip:x", "none:1", "blosc-lz4:10"])
def test_an_impossible_compressor_is_refused(cli, tmp_path, compressor):
    cli("rechunk", write(tmp_path / "a", [1.0], (1,)), tmp_path / "b.zarr", "--compressor", compressor, status=2)
    assert not (tmp_path / "b.zarr").exists()


@pytest.mark.parametrize(
    ("zarr_format", "options"),
    [
        (2, {"compressor": "gzip:1"}),
        (2, {"zarr_format": 3, "chunks": {"time": -1}, "shards": {"x": 12}}),
        (3, {}),
        (3, {"compressor": "blosc-zstd", "fill_value": "masked", "chunks": {"y": 3}}),
    ],
)
def test_a_cut_is_the_isel_of_xarray(tmp_path, zarr_format, options):
    store, picks = write_ocean(tmp_path / "a", zarr_format), {"time": slice(1, 4), "x": slice(5, 6)}
    chunkscan.rechunk(store, tmp_path / "b.zarr", isel=picks, sel={"y": slice(51.5, None)}, verify=True, **options)
    xr.testing.assert_identical(read_dataset(tmp_path / "b.zarr"), read_dataset(store).isel(y=slice(3, None), **picks))


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {}, {"shards": (4, 4)}])
@pytest.mark.parametrize("dtype", [str, "U3"])
def test_text_in_many_chunks_is_cut(tmp_path, dtype, options):
    text = np.array([["", "é", "abc"][number % 3] for number in range(35)]).reshape(5, 7)
    text[:2, 2:4] = "?"
    zarr.create_array(tmp_path / "a", shape=(5, 7), chunks=(2, 2), dtype=dtype, fill_value="?", **options)[:] = text
    chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", isel="0=1:,1=3:6", verify=True)
    assert read(tmp_path / "b.zarr").tolist() == text[1:, 3:6].tolist()


@pytest.mark.parametrize(("cut", "domain"), [("0=3:9", [[0, 3]]), ("0=1:4", [[1, 3]]), ("0=6:", None)])
def test_a_cut_moves_the_written_domain(tmp_path, cut, domain):
    write(tmp_path / "a", np.ones(10), (4,), attributes={"non_empty_domain": [[2, 6]], "actual_range": [1, 1]})
    [warning] = chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", isel=cut).warnings
    assert metadata(tmp_path / "b.zarr")["attributes"]["non_empty_domain"] == domain and "actual_range" in warning


def test_an_array_brings_its_companions(tmp_path):
    square, nested = (("t", "n"), np.ones((2, 2))), {"bounds": "lat_bounds"}
    variables = {"v": (*square, {"grid_mapping": "crs"}), "other": square, "crs": 1, "t_bounds": square}
    coordinates = {"t": ("t", [1, 2], {"bounds": "t_bounds"}), "lat": ("t", [3, 4], nested), "z": [5]}
    xr.Dataset(variables | {"lat_bounds": square}, coordinates).to_zarr(tmp_path / "a")
    chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", array="v", sel={"t": 2})
    expected = read_dataset(tmp_path / "a").drop_vars(["other", "z"]).isel(t=[1])
    xr.testing.assert_identical(read_dataset(tmp_path / "b.zarr"), expected)


def test_automatic_edges_grow_up_to_the_size(tmp_path):
    store = write(tmp_path / "a", np.ones((8, 64, 64), "f4"), (1, 64, 64), dimension_names=["t", "y", "x"])
    for name, chunks, fixed in [("b", "t=-1,y=auto,x=auto", (8,)), ("c", (2, 4, "auto"), (2, 4)), ("d", None, ())]:
        chunkscan.rechunk(store, tmp_path / name, chunks=chunks, chunk_size="2KiB")
        found = zarr.open_array(tmp_path / name).chunks
        assert found[: len(fixed)] == fixed and 1024 < 4 * np.prod(found) <= 2048, found


def test_shards_are_kept_or_their_loss_is_told(tmp_path):
    cells = stores.LAYOUTS["shards"].write(tmp_path / "a")
    assert not chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", chunks=(1, 4, 4), shards="keep").warnings
    assert zarr.open_array(tmp_path / "b.zarr").shards == (4, 8, 12)
    assert_same_bits(stores.read_with_tensorstore(tmp_path / "b.zarr"), cells)
    for name, options in {"c": {"chunks": (1, 4, 4)}, "d": {"compressor": "gzip"}, "e": {}}.items():
        told = "shard" in " ".join(chunkscan.rechunk(tmp_path / "a", tmp_path / name, **options).warnings)
        assert told == (zarr.open_array(tmp_path / name).shards is None), options


def test_a_coordinate_in_tiny_chunks_is_told_of_or_made_whole(cli, tmp_path):
    write(tmp_path / "a", np.arange(1.0, 201), (1,), name="t", dimension_names=["t"])
    assert "--whole-coordinates" in cli("rechunk", tmp_path / "a", tmp_path / "b.zarr").stderr
    assert cli("rechunk", tmp_path / "a", tmp_path / "c.zarr", "--whole-coordinates").stderr == ""
    assert chunk_files(tmp_path / "c.zarr/t") == ["c/0"]
    assert_same_bits(read(tmp_path / "c.zarr/t"), np.arange(1.0, 201))


def test_unchanged_chunks_keep_their_bytes_but_are_decoded(cli, tmp_path):
    cells = np.random.default_rng(0).integers(1, 9, (3, 500), "i4")
    cells[1] = 0
    store = write(tmp_path / "a", cells, (1, 500), 0, compressors=ZstdCodec(level=19))
    # The metadata now names a level that would give other bytes.
    stores.metadata_file(store).write_text(stores.metadata_file(store).read_text().replace('level": 19', 'level": -5'))
    cli("rechunk", store, tmp_path / "b.zarr")
    cli("rechunk", store, tmp_path / "c.zarr", "--isel", "0=2")
    assert chunk_files(tmp_path / "b.zarr") == ["c/0/0", "c/2/0"]
    assert (
        (tmp_path / "b.zarr/c/2/0").read_bytes()
        == (store / "c/2/0").read_bytes()
        == (tmp_path / "c.zarr/c/0/0").read_bytes()
    )
    (store / "c/2/0").write_bytes((store / "c/2/0").read_bytes()[:-3])
    assert "c/2/0" in cli("rechunk", store, tmp_path / "d.zarr", status=1).stderr
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a", "b.zarr", "c.zarr"]


def ome_image(path, **attributes):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    scales = [[{"type": "scale", "scale": [2, 0.5 * step, 0.5 * step]}] for step in (1, 2)]
    datasets = [{"path": str(level), "coordinateTransformations": scale} for level, scale in enumerate(scales)]
    multiscales = [{"version": "0.4", "name": "cells", "axes": axes, "datasets": datasets}]
    zarr.create_group(path, zarr_format=2, attributes={"multiscales": multiscales} | attributes)
    for level in (0, 1):
        cells = patches("u2")[:, :: level + 1, :: level + 1]
        write(path, cells, (5, 8, 9), 0, name=str(level), zarr_format=2)
    return path


def test_an_ome_plate_with_labels_becomes_valid(tmp_path):
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}]
    plate = {"version": "0.4", "rows": [{"name": "A"}], "columns": [{"name": "1"}], "wells": wells}
    root = zarr.create_group(tmp_path / "a", zarr_format=2, attributes={"plate": plate, "owner": "lab"})
    root.create_group("A/1", attributes={"well": {"version": "0.4", "images": [{"path": "0"}]}})
    image = ome_image(tmp_path / "a/A/1/0")
    zarr.create_group(image / "labels", zarr_format=2, attributes={"labels": ["nuclei"]})
    ome_image(
        image / "labels/nuclei",
        **{"image-label": {"version": "0.4", "colors": [{"label-value": 1, "rgba": [9, 9, 9, 9]}]}},
    )
    chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", zarr_format=3, chunks={"z": 1})
    out = zarr.open_group(tmp_path / "b.zarr", mode="r")
    models = {"A/1": v05.Well, "A/1/0": v05.Image, "A/1/0/labels": v05.Labels, "A/1/0/labels/nuclei": v05.ImageLabel}
    for group, model in [(out, v05.HCS), *((out[path], model) for path, model in models.items())]:
        assert model.from_zarr(group).attributes.ome.version == "0.5"
    assert set(out.attrs) == {"ome", "owner"}
    assert out["A/1/0/labels/nuclei/1"].metadata.dimension_names == tuple("zyx")
    assert_same_bits(out["A/1/0/0"][:], patches("u2"))


def test_an_image_lists_only_the_levels_that_were_chosen(tmp_path):
    report = chunkscan.rechunk(ome_image(tmp_path / "a"), tmp_path / "b.zarr", array="1", isel="x=2:", zarr_format=3)
    [image] = v05.Image.from_zarr(zarr.open_group(tmp_path / "b.zarr", mode="r")).attributes.ome.multiscales
    assert [level.path for level in image.datasets] == ["1"] and not report.warnings
    write(tmp_path / "a", np.ones(2), (2,), name="notes", zarr_format=2)
    assert "not chosen" in str(chunkscan.rechunk(tmp_path / "a", tmp_path / "c.zarr", array="notes").warnings)


def test_joined_images_warn_of_other_scales(tmp_path):
    def image(name, size):
        level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, size]}]}
        multiscales = [{"version": "0.4", "axes": [{"name": "c"}, {"name": "x"}], "datasets": [level]}]
        zarr.create_group(tmp_path / name, zarr_format=2, attributes={"multiscales": multiscales})
        return write(tmp_path / name, np.ones((1, 2)), (1, 2), name="0", zarr_format=2)

    fine, coarse = image("a", 0.5), image("b", 2)
    assert not chunkscan.concat([fine, fine], tmp_path / "c.zarr", dim="c").warnings
    [warning] = chunkscan.concat([fine, coarse], tmp_path / "d.zarr", dim="x").warnings
    assert "scales" in warning


def test_verify_accepts_an_array_that_stores_no_chunk(tmp_path):
    xr.Dataset({"blank": ("x", [np.nan]), "crs": 0}).to_zarr(tmp_path / "a")
    report = chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", compressor="gzip", verify=True)
    assert [array.stored for array in report.arrays] == [0, 0]


def test_a_cut_pyramid_stays_in_its_place_and_its_levels_show_one_region(tmp_path):
    chunkscan.rechunk(ome_image(tmp_path / "a"), tmp_path / "b.zarr", isel="z=2:4,x=4:8", zarr_format=3)
    [image] = metadata(tmp_path / "b.zarr")["attributes"]["ome"]["multiscales"]
    fine, coarse = (level["coordinateTransformations"][1]["translation"] for level in image["datasets"])
    assert fine == [4, 0, 2]
    assert coarse == fine


with warnings.catch_warnings(action="ignore"):
    RARE = {
        "scale_offset": stores.v3(filters=[ScaleOffset(offset=3, scale=2)], dtype="i4"),
        "v2-packbits": stores.v2(None, numcodecs.PackBits(), dtype="?", chunks=(3, 5, 7)),
        "v3-packbits": stores.v3(filters=[v3_numcodecs.PackBits()], dtype="?", chunks=(3, 5, 7)),
        "v2-lzma": stores.v2(numcodecs.LZMA()),
        "v2-lzma-alone": stores.v2(numcodecs.LZMA(format=2, preset=1)),
        "v2-lzma-raw": stores.v2(numcodecs.LZMA(format=3, filters=[{"id": 3, "dist": 4}, {"id": 33, "preset": 1}])),
        "v3-lzma": stores.v3(v3_numcodecs.LZMA(preset=1)),
        "v2-crc32": stores.v2(numcodecs.Zstd(), numcodecs.CRC32()),
        "v2-adler32-at-the-end": stores.v2(numcodecs.Adler32(location="end")),
        "v2-jenkins": stores.v2(numcodecs.JenkinsLookup3(initval=5)),
        "v3-crc32": stores.v3(v3_numcodecs.CRC32()),
        "v3-adler32": stores.v3(ZstdCodec(), v3_numcodecs.Adler32()),
        "v3-jenkins": stores.v3(v3_numcodecs.JenkinsLookup3()),
    }
    if importlib.util.find_spec("pcodec"):
        RARE["v3-pcodec"] = stores.v3(serializer=v3_numcodecs.PCodec())


@pytest.mark.parametrize("name", RARE)
def test_rare_codecs_are_read_and_written(tmp_path, name):
    cells = RARE[name].write(tmp_path / "a", dense=False)
    assert_same_bits(chunkscan.read(tmp_path / "a"), cells)
    chunkscan.rechunk(tmp_path / "a", tmp_path / "b.zarr", chunks=(5, 7, 9), verify=True)
    assert_same_bits(read(tmp_path / "b.zarr"), cells)


def test_cast_value_is_read_and_written(tmp_path):
    """zarr-python needs another package for it, so the stored integers are written and read plainly."""
    stored = np.array([-3, 127, 5, 0, 127, 127], "i1")
    store = write(tmp_path / "a", stored, (2,), 127, compressors=None)
    nan_map = {"encode": [["NaN", 127]], "decode": [[127, "NaN"]]}
    cast = {"name": "cast_value", "configuration": {"data_type": "int8", "scalar_map": nan_map}}
    stores.edit_metadata(store, data_type="float32", fill_value="NaN", codecs=[cast, *metadata(store)["codecs"]])
    assert_same_bits(chunkscan.read(store), np.where(stored == 127, np.nan, stored).astype("f4"))
    chunkscan.rechunk(store, tmp_path / "b.zarr", chunks=6, verify=True)
    assert (tmp_path / "b.zarr/c/0").read_bytes() == stored.tobytes()


def test_zfp_is_refused_by_name(cli, tmp_path):
    stores.edit_metadata(write(tmp_path / "a", [1.0], (1,), zarr_format=2), compressor={"id": "zfpy", "mode": 4})
    assert "zfp" in cli("scan", tmp_path / "a", status=1).stderr
    assert "zfp" in cli("rechunk", tmp_path / "a", tmp_path / "b.zarr", "--compressor", "zstd").stderr
    assert snapshot(tmp_path / "b.zarr")["0"] == snapshot(tmp_path / "a")["0"]


@pytest.mark.parametrize("job", ["rechunk", "concat", "export"])
def test_the_same_job_gives_the_same_bytes(cli, tmp_path, job):
    cells = np.random.default_rng(0).integers(0, 50, (32, 96, 96), "i4")
    store = write(tmp_path / "a", cells, (1, 96, 96), 0, name="v", dimension_names=["t", "y", "x"])
    tiles = ["--chunks", "t=32,y=8,x=8", "--shards", "y=96,x=48", "--max-mem", "2MiB"]
    outputs = []
    for threads in (1, 2, 7):
        (folder := tmp_path / str(threads)).mkdir()
        arguments = {
            "rechunk": [store, folder / "out", *tiles],
            "concat": [store, store, "--dim", "t", "--output", folder / "out", *tiles],
            "export": [store / "v", folder / "out.b2nd", "--chunks", "4,24,24"],
        }
        cli(job, *arguments[job], "--threads", threads)
        outputs.append(snapshot(folder))
    assert [name for name in outputs[0] if any(other[name] != outputs[0][name] for other in outputs)] == []


@pytest.mark.parametrize("fault", ["changed", "lost"])
def test_verify_refuses_an_output_that_its_store_did_not_keep(tmp_path, fault):
    class Faulty(dict):
        def __setitem__(self, key, value):
            if key != "c/1":
                super().__setitem__(key, value)
            elif fault == "changed":
                super().__setitem__(key, type(value).from_bytes(value.to_bytes()[::-1]))

    write(tmp_path / "a", np.arange(1.0, 11), (4,))
    with pytest.raises(chunkscan.DamageError, match="c/1: verifying the output: it does not read back"):
        chunkscan.rechunk(tmp_path / "a", zarr.storage.MemoryStore(kept := Faulty()), compressor="none", verify=True)
    assert "zarr.json" not in kept
