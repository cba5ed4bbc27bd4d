"""`verify` vouches only for what it decoded, and a conversion keeps the checksums that it needs."""

import numpy as np
import pytest
import zarr

from netcdf_files import add, create
from stores import by_path, edit_metadata, metadata, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTS = {
    "strings": np.array(["ebb", "flöde", "", "neap"], "T"),
    "fixed": np.array(["ebb", "flöde", "", "neap"]),
    "bytes": np.array([b"ebb", b"flood", b"", b"neap"]),
}


def write_text(path, kind="strings", zarr_format=3):
    zarr.create_group(path, zarr_format=zarr_format)
    write(path / "tide", TEXTS[kind], (2,), None, zarr_format=zarr_format)
    return path


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize(("zarr_format", "key"), [(2, "tide/1"), (3, "tide/c/1")])
def test_text_is_decoded(cli, tmp_path, kind, zarr_format, key):
    store = write_text(tmp_path / "in.zarr", kind, zarr_format)
    report = cli.json("verify", store)
    assert (by_path(report)["tide"]["checked"], report["skipped"]) == (2, [])
    (store / key).write_bytes((store / key).read_bytes()[:-5])
    [damaged] = by_path(cli.json("verify", store, status=1))["tide"]["damaged"]
    assert (damaged["key"], damaged["index"]) == (key, [1])
    assert by_path(cli.json("verify", store, "--isel=0=:2"))["tide"]["checked"] == 1
    (store / key).unlink()
    assert by_path(cli.json("verify", store))["tide"]["checked"] == 1


@pytest.mark.parametrize("name", ["tide", "level"])
def test_an_unknown_codec_is_an_error(cli, tmp_path, name):
    store = write_text(tmp_path / "in.zarr")
    write(store / "level", np.arange(4.0), (2,))
    edit_metadata(store / name, codecs=[*metadata(store / name)["codecs"], {"name": "homemade"}])
    [error] = cli.json("verify", store, status=1)["errors"]
    assert (error["path"], error["kind"]) == (name, "unsupported")
    assert "No damage" not in cli("verify", store, status=1).stdout


def test_nothing_is_said_of_a_type_that_cannot_be_read(cli, tmp_path):
    store = write_text(tmp_path / "in.zarr")
    edit_metadata(store / "tide", data_type="homemade")
    assert "Nothing was checked" in cli("verify", store).stdout


@pytest.mark.parametrize("flags", [[], ["--unpack=float32"], ["--compressor=zstd:1"]])
def test_a_conversion_keeps_checksums(cli, tmp_path, flags):
    filters = {"plain": {}, "deflated": {"compression": "zlib"}, "summed": {"fletcher32": True}}
    with create(tmp_path / "in.nc", x=50) as file:
        for name, options in filters.items():
            add(file, name, ["x"], np.arange(50, dtype="i2"), options=options, scale_factor=0.5)
    cli("rechunk", tmp_path / "in.nc", tmp_path / "out.zarr", *flags)
    for store in ["in.nc", "out.zarr"]:
        found = {path: array["has_checksum"] for path, array in by_path(cli.json("verify", tmp_path / store)).items()}
        assert found == {"plain": False, "deflated": True, "summed": True}


@pytest.mark.parametrize("codec", [zarr.codecs.ZstdCodec(), zarr.codecs.GzipCodec()], ids=["zstd", "gzip"])
def test_a_checksum_does_not_keep_a_scan_from_probing(cli, tmp_path, codec):
    cells = np.random.default_rng(0).random(1 << 18)
    store = write(tmp_path / "in.zarr", cells, cells.shape, compressors=[codec, zarr.codecs.Crc32cCodec()])
    report = cli.json("scan", store)
    assert report["arrays"][0]["empty"] == 0
    assert report["work"]["bytes_decoded"] < cells.nbytes / 4
