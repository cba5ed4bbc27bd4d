"""A source that another writer changes during a job gives an error, never a mixture of old and new."""

import os
import signal
import zipfile

import numpy as np
import pytest

import stores
from buckets import contents, reads
from processes import interrupt
from servers import beforehand
from stores import TEMPORARY, request, write

WRITERS = ["rechunk", "consolidate", "export"]
CELLS = np.arange(1, 9, dtype="f4")


def rewrite(file, data=None):
    """Dates the file a minute later, since HTTP tells time in seconds."""
    later = file.stat().st_mtime + 60
    file.write_bytes(file.read_bytes() if data is None else data)
    os.utime(file, (later, later))


def assert_fails(run, command, url, folder):
    assert "changed" in run(*request(command, url, folder), status=1).stderr
    assert not list(folder.iterdir())


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("name", ["zarr.json", ".zarray"])
def test_metadata_that_is_rewritten_with_the_same_content(bucket, tmp_path, command, name):
    """That is what a store looks like when it is written again from the start."""
    store = write(bucket.folder / "in.zarr", CELLS, (2,), zarr_format=3 if name == "zarr.json" else 2)
    bucket.proxy.inject(beforehand(lambda: rewrite(store / name)), reads("3"), times=1)
    assert_fails(bucket.run, command, bucket.url(), tmp_path)


@pytest.mark.parametrize("command", WRITERS)
def test_new_attributes_in_a_file_of_their_own(bucket, tmp_path, command):
    store = write(bucket.folder / "in.zarr", CELLS, (2,), zarr_format=2)
    bucket.proxy.inject(beforehand(lambda: rewrite(store / ".zattrs", b'{"scale_factor": 2}')), reads("3"), times=1)
    assert_fails(bucket.run, command, bucket.url(), tmp_path)


@pytest.mark.parametrize("command", WRITERS)
def test_metadata_that_is_rewritten_on_a_web_server(site, tmp_path, command):
    write(site.store, CELLS, (2,))
    site.server.inject(beforehand(lambda: rewrite(site.store / "zarr.json")), reads("c/3"), times=1)
    assert_fails(site.run, command, site.url, tmp_path)


@pytest.mark.parametrize("changed", ["", "a", "names"])
def test_any_node_of_a_group_counts_until_the_end(bucket, tmp_path, changed):
    store = bucket.folder / "in.zarr"
    for name, cells in {"a": CELLS, "b": CELLS, "names": np.array(["x"] * 8, "T")}.items():
        write(store, cells, (2,), None, name=name)
    bucket.proxy.inject(beforehand(lambda: rewrite(store / changed / "zarr.json")), reads("b/c/3"), times=1)
    assert_fails(bucket.run, "rechunk", bucket.url(), tmp_path)


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("change", ["size", "etag", "removed"])
def test_an_object_that_changes_between_its_listing_and_its_read(bucket, tmp_path, command, change):
    store = write(bucket.folder / "in.zarr", CELLS, (2,), compressors="auto" if change == "size" else None)
    chunk = store / "c/3"
    # zstd skips a frame of this kind, so the longer chunk is still sound.
    newer = (store / "c/0").read_bytes() + (b"\x50\x2a\x4d\x18" + bytes(4)) * (change == "size")
    if change == "etag":
        bucket.proxy.inject(bucket.list_with_etags, lambda request: request.is_listing)
    action = chunk.unlink if change == "removed" else lambda: chunk.write_bytes(newer)
    bucket.proxy.inject(beforehand(action), reads("c/3"), times=1)
    assert_fails(bucket.run, command, bucket.url(), tmp_path)


@pytest.mark.parametrize("command", ["rechunk", "consolidate"])
@pytest.mark.parametrize("changed", ["zarr.json", "c/*"])
def test_a_local_source_that_changes_while_a_bucket_is_written(bucket, tmp_path, command, changed):
    store = write(tmp_path / "in.zarr", CELLS, (1,), compressors=None)
    change = beforehand(lambda: [rewrite(file) for file in store.glob(changed)])
    bucket.proxy.inject(change, lambda request: request.method == "PUT", times=1)
    output = ["--output"] * (command == "consolidate")
    done = bucket.run(command, store, *output, bucket.url("out.zarr"), "--threads=1", "--concurrency=1", status=1)
    assert "changed" in done.stderr
    assert not list(bucket.folder.rglob("zarr.json"))


@pytest.mark.parametrize("command", WRITERS)
def test_a_local_source_that_is_replaced(cli, tmp_path, command):
    store, newer, outputs = tmp_path / "in.zarr", tmp_path / "newer.zarr", tmp_path / "outputs"
    for path, value in [(store, 1.0), (newer, 2.0)]:
        stores.repeated(path, np.full(512, value), 300, chunks=(512,))

    def replace_once_under_way():
        return any(outputs.glob(TEMPORARY)) and store.rename(tmp_path / "older.zarr") and newer.rename(store)

    assert interrupt(cli, request(command, store, outputs), replace_once_under_way, signal.SIGCONT) == 1
    assert not list(outputs.iterdir())


def zip_of(archive, store):
    with zipfile.ZipFile(archive, "w") as file:
        for key, data in sorted(contents(store).items()):
            file.writestr(zipfile.ZipInfo(key), data)
    return archive


@pytest.mark.parametrize("command", ["rechunk", "concat"])
@pytest.mark.parametrize("change", ["rewritten", "appended to"])
def test_a_zip_file_that_changes_while_a_bucket_is_written(bucket, tmp_path, command, change):
    """Its shards are read by ranges, so that no CRC shows the change."""
    options = {"shards": (4,), "compressors": None, "dimension_names": ["x"]}
    old, new = (
        zip_of(tmp_path / f"{name}.zip", write(tmp_path / name, cells, (1,), **options))
        for name, cells in {"old": CELLS, "new": -CELLS}.items()
    )

    def append():
        with zipfile.ZipFile(old, "a") as file, pytest.warns(match="Duplicate"):
            file.writestr("c/0", (tmp_path / "new/c/0").read_bytes())

    action = append if change == "appended to" else lambda: rewrite(old, new.read_bytes())
    bucket.proxy.inject(beforehand(action), lambda request: request.method == "PUT", times=1)
    rest = ["--dim", "x", "--output"] * (command == "concat")
    done = bucket.run(command, old, *rest, bucket.url("out.zarr"), "--threads=1", "--concurrency=1", status=1)
    assert "changed" in done.stderr
    assert not list(bucket.folder.rglob("zarr.json"))


@pytest.mark.parametrize("command", ["rechunk", "export"])
def test_a_local_zip_file_that_is_replaced(cli, tmp_path, command):
    outputs = tmp_path / "outputs"
    for name, value in {"old": 1.0, "new": 2.0}.items():
        stores.repeated(tmp_path / name, np.full(512, value), 300, chunks=(512,))
        zip_of(tmp_path / f"{name}.zip", tmp_path / name)

    def replace_once_under_way():
        return any(outputs.glob(TEMPORARY)) and (tmp_path / "new.zip").replace(tmp_path / "old.zip")

    assert interrupt(cli, request(command, tmp_path / "old.zip", outputs), replace_once_under_way, signal.SIGCONT) == 1
    assert not list(outputs.iterdir())


@pytest.mark.parametrize(
    "change",
    [
        {"data_type": "int32", "fill_value": 0},
        {"fill_value": 3},
        {"codecs": [{"name": "bytes", "configuration": {"endian": "big"}}]},
        {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4]}}},
        {"attributes": {"history": "renamed"}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_scan_fails_only_an_array_whose_cells_now_read_otherwise(bucket, change):
    store = bucket.folder / "in.zarr"
    for name in "ab":
        write(store, CELLS, (2,), name=name, compressors=None)
    bucket.proxy.inject(beforehand(lambda: stores.edit_metadata(store / "a", **change)), reads("a/c/3"), times=1)
    fails = "attributes" not in change
    report = bucket.json("scan", bucket.url(), "--stats", status=int(fails))
    assert list(stores.by_path(report)) == (["b"] if fails else ["a", "b"])
    assert ["changed" in error["reason"] for error in report["errors"]] == [True] * fails
