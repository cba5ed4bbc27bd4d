"""Zipped Zarr stores, held to the folders that they were made from."""

import os
import zipfile

import numpy as np
import pytest
import xarray as xr
from zarr.storage import ZipStore

import chunkscan
from buckets import findings
from servers import Server, client_environment, static_files
from stores import LAYOUTS, assert_same_bits, patches, read_dataset, write, write_ocean

METHODS = {"stored": zipfile.ZIP_STORED, "deflated": zipfile.ZIP_DEFLATED}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "in.zip"


def pack(folder, archive, method=zipfile.ZIP_STORED, prefix=""):
    """As the zip command does, with an entry for each folder."""
    with zipfile.ZipFile(archive, "w", method) as file:
        for entry in sorted(folder.rglob("*")):
            file.write(entry, prefix + entry.relative_to(folder).as_posix())
    return archive


def assert_scans_alike(archive, folder):
    for depth in [{}, {"stats": True}]:
        found, expected = (chunkscan.scan(it, list="empty", **depth).to_dict() for it in (archive, folder))
        assert findings(found) == findings(expected)
    assert chunkscan.diff(archive, folder).same


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("prefix", ["", "océan.zarr/"])
def test_a_dataset(folder, archive, tmp_path, method, zarr_format, prefix):
    assert_scans_alike(pack(write_ocean(folder, zarr_format), archive, method, prefix), folder)
    chunkscan.rechunk(archive, tmp_path / "out.zarr", chunks={"time": 5})
    xr.testing.assert_identical(read_dataset(tmp_path / "out.zarr"), read_dataset(folder))


@pytest.mark.parametrize("layout", ["v2-nested-keys", "v3-raw", "shards", "shards-index-first"])
def test_an_array(folder, archive, method, layout):
    cells = LAYOUTS[layout].write(folder, dense=False)
    assert_scans_alike(pack(folder, archive, method), folder)
    assert_same_bits(chunkscan.read(archive), cells)


def test_the_resource_folder_of_macos_is_no_second_store(folder, archive):
    with zipfile.ZipFile(pack(write(folder, patches()), archive, prefix="in.zarr/"), "a") as file:
        file.writestr("__MACOSX/in.zarr/._zarr.json", b"\0\5\26\7")
    assert_scans_alike(archive, folder)


def test_the_last_entry_of_a_name_counts(archive, method):
    with ZipStore(archive, mode="w", compression=method) as store:
        write(store, np.ones(4, "f4"), (2,), compressors=None)
    with zipfile.ZipFile(archive, "a", method) as file:
        file.writestr("c/1", np.full(2, np.nan, "<f4").tobytes())
    [found] = chunkscan.scan(archive, list="empty").arrays
    assert (found.stored, found.stored_bytes, found.listed) == (2, 16, ((1,),))


def test_zip64_and_a_comment(folder, archive, method, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    with zipfile.ZipFile(pack(write(folder, patches()), archive, method), "a") as file:
        file.comment = b"x" * 60_000
    assert b"PK\6\6" in archive.read_bytes()
    assert_scans_alike(archive, folder)


def test_a_streamed_archive_has_its_sizes_after_the_data(folder, archive, method):
    write(folder, np.array([1, np.nan], "f4"), (1,))
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pack(folder, pipe, method)
    with open(reader, "rb") as pipe:
        archive.write_bytes(pipe.read())
    assert b"PK\7\10" in archive.read_bytes()
    assert_scans_alike(archive, folder)


def test_another_compression_is_refused(cli, folder, archive):
    pack(write(folder, patches()), archive, zipfile.ZIP_LZMA)
    stderr = cli("scan", archive, status=1).stderr
    assert archive.name in stderr and "deflate" in stderr


def test_an_archive_without_a_store_is_refused(cli, archive):
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("README", "hello")
    assert archive.name in cli("scan", archive, status=1).stderr


def noise(folder, length=2000, **options):
    return write(
        folder, np.random.default_rng(0).integers(0, 256, length, "u1"), (1000,), 0, compressors=None, **options
    )


def flip(archive, pattern, offset, bit=1):
    """Changes the last place that has the pattern."""
    data = bytearray(archive.read_bytes())
    data[data.rindex(pattern) + offset] ^= bit
    archive.write_bytes(data)


def test_a_damaged_entry_is_found_and_not_copied(cli, folder, archive, tmp_path, method):
    flip(pack(noise(folder), archive, method), (folder / "c/1").read_bytes(), 500)
    report = cli.json("verify", archive, status=1)
    assert [it["key"] for it in report["arrays"][0]["damaged"]] == ["c/1"] and not report["errors"]
    assert "CRC" in cli("rechunk", archive, tmp_path / "out.zarr", status=1).stderr


def test_verify_finds_a_damaged_shard_that_is_read_by_ranges(folder, archive):
    pack(noise(folder, 10_000_000, shards=(5_000_000,)), archive, prefix="in.zarr/")
    assert not chunkscan.verify(archive).errors
    flip(archive, (folder / "c/1").read_bytes()[:100], 4_500_000)
    [error] = chunkscan.verify(archive, errors="report").to_dict()["errors"]
    assert error["key"] == "c/1" and "CRC" in error["reason"]


@pytest.mark.parametrize("bit", [0x08, 0x80])
def test_verify_finds_a_damaged_name_in_the_directory(cli, folder, archive, method, bit):
    flip(pack(noise(folder), archive, method), b"c/1", 2, bit)
    [error] = cli.json("verify", archive, status=1)["errors"]
    assert '"c/1"' in error["reason"]


@pytest.mark.parametrize(
    ("command", "advice"), [("consolidate {zip} --output {out}", "unzip"), ("export {zip} {out}.b2nd", "choose")]
)
def test_no_advice_is_a_path_into_the_archive(cli, folder, archive, tmp_path, command, advice):
    names = {"zip": pack(write_ocean(folder, 3), archive), "out": tmp_path / "out"}
    assert advice in cli(*(word.format(**names) for word in command.split()), status=1).stderr


def test_prune_is_refused(cli, folder, archive):
    before = pack(write(folder, patches()), archive).read_bytes()
    assert "rechunk" in cli("prune", archive, status=1).stderr
    assert "would be refused" in cli.json("prune", archive, "--dry-run")["warnings"][0]
    assert archive.read_bytes() == before


def test_a_remote_archive_is_read_by_ranges(cli, folder, bucket, method):
    write(folder, np.random.default_rng(0).random((32, 65536), "f4"), (1, 65536), compressors=None)
    archive, flags = pack(folder, bucket.folder / "in.zip", method), ["--stats", "--isel", "0=17"]
    with Server(static_files(bucket.folder)) as web:
        by_web = cli.json("scan", f"{web.url}/in.zip", *flags, env=client_environment(web.url))
    for report, server in [(by_web, web), (bucket.json("scan", bucket.url("in.zip"), *flags), bucket.proxy)]:
        assert findings(report) == findings(cli.json("scan", folder, *flags))
        assert sum(request.bytes_sent for request in server.log) < archive.stat().st_size / 4
