"""Damage ends every command with exit 1 and its cause, in bounded memory, with nothing lost."""

import os
import resource

import numcodecs
import numpy as np
import pytest

import stores
from stores import LAYOUTS, NAN, snapshot, write


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


@pytest.fixture
def store(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def assert_refused(cli, store, tmp_path):
    def check(cause, commands=("scan", "prune", "rechunk", "consolidate", "export")):
        before = snapshot(tmp_path)
        for command in commands:
            request = stores.request(command, store, tmp_path)
            threads = [] if command == "plan" else ["--threads", 2]
            done = cli(*request, *threads, status=1, timeout=60, preexec_fn=cap_memory)
            assert cause in done.stderr.replace(str(tmp_path), ""), command
            assert snapshot(tmp_path) == before, command

    return check


def only_an_empty_chunk(store, layout):
    """Leaves the first object alone in the store, so that a prune has nothing else to change."""
    layout.write(store)
    first, *others = stores.chunk_files(store)
    for key in others:
        (store / key).unlink()
    for folder in sorted(store.rglob("*"), reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    return first


DAMAGE = {
    "cut": lambda data: data[:-1],
    "halved": lambda data: data[: len(data) // 2],
    "zero length": lambda data: b"",
    "noise": lambda data: np.random.default_rng(12).bytes(len(data) + 3),
}


@pytest.mark.parametrize("name", stores.CODECS | stores.SHARDS)
def test_a_damaged_object_is_never_empty(cli, store, name):
    key = only_an_empty_chunk(store, LAYOUTS[name])
    whole = (store / key).read_bytes()
    for kind, damage in DAMAGE.items():
        (store / key).write_bytes(damage(whole))
        report = cli.json("scan", store, "--no-shortcuts", status=1, preexec_fn=cap_memory)
        assert (report["arrays"], [error["key"] for error in report["errors"]]) == ([], [key]), kind


@pytest.mark.parametrize(
    ("name", "kind"), [("v2-raw", "zero length"), ("v2-blosc", "cut"), ("v3-zstd", "noise"), ("shards-nested", "cut")]
)
def test_every_command_names_the_damaged_object(store, assert_refused, name, kind):
    key = only_an_empty_chunk(store, LAYOUTS[name])
    (store / key).write_bytes(DAMAGE[kind]((store / key).read_bytes()))
    assert_refused(key)


@pytest.mark.parametrize("checksum", [numcodecs.CRC32C(), numcodecs.Fletcher32(), numcodecs.Adler32()], ids=str)
def test_a_checksum_catches_one_wrong_bit(store, assert_refused, checksum):
    write(store, np.full(8, NAN), (8,), zarr_format=2, compressors=checksum)
    data = bytearray((store / "0").read_bytes())
    data[8] ^= 1
    (store / "0").write_bytes(data)
    assert_refused("0: ")


@pytest.mark.parametrize("codec", ["zstd", "gzip", "zlib", "bz2", "lz4", "blosc"])
@pytest.mark.parametrize("length", [7, 9, 1 << 22])
def test_a_chunk_that_decodes_to_another_length(store, assert_refused, codec, length):
    codec = numcodecs.get_codec({"id": codec})
    write(store, np.zeros(8, "u1"), (8,), 0, zarr_format=2, compressors=codec)
    (store / "0").write_bytes(codec.encode(bytes(length)))
    assert_refused("0: ", ["scan", "prune"])


@pytest.mark.parametrize("codec", [None, numcodecs.Blosc("lz4")], ids=["raw", "blosc"])
def test_a_cut_chunk_is_an_error_though_its_first_cell_is_valid(cli, store, codec):
    write(store, np.random.default_rng(13).random(100_000), (100_000,), zarr_format=2, compressors=codec)
    os.truncate(store / "0", (store / "0").stat().st_size - 8)
    assert "0: " in cli("scan", store, status=1).stderr


@pytest.mark.parametrize("flag", ["--stats", "--no-shortcuts"])
def test_a_thorough_scan_finds_damage_after_the_first_valid_cell(cli, store, flag):
    write(store, np.random.default_rng(14).random(100_000), (100_000,))
    os.truncate(store / "c/0", (store / "c/0").stat().st_size - 8)
    assert "c/0" in cli("scan", store, flag, status=1).stderr


@pytest.mark.parametrize(("offset", "length"), [(0, 1 << 37), (1 << 37, 8), (2**64 - 4, 8), (16, 2**64 - 1), (32, 0)])
def test_a_shard_entry_that_points_nowhere(store, assert_refused, offset, length):
    key = only_an_empty_chunk(store, LAYOUTS["shards-index-first"])
    with (store / key).open("r+b") as shard:
        shard.write(np.array([offset, length], "<u8").tobytes())
    assert_refused(key)


def test_prune_goes_on_past_a_damaged_chunk(cli, store):
    write(store, np.full(4, NAN), (1,))
    (store / "c/1").write_bytes(b"damaged")
    assert cli.json("prune", store, status=1)["arrays"][0]["removed"] == 3
    assert stores.chunk_files(store) == ["c/1"]


def regular(*edges):
    return {"name": "regular", "configuration": {"chunk_shape": edges}}


def rectilinear(*axes):
    return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": axes}}


def in_shards(levels, inner=(1, 1)):
    codecs = [{"name": "bytes"}]
    for _ in range(levels):
        settings = {"chunk_shape": inner, "codecs": codecs, "index_codecs": [{"name": "bytes"}]}
        codecs = [{"name": "sharding_indexed", "configuration": settings}]
    return codecs


BAD_METADATA = {
    "rank": ({"shape": [1] * 33, "chunk_grid": regular(*[1] * 33)}, "limit"),
    "cells": ({"shape": [2**32, 2**32]}, "limit"),
    "chunk bytes": ({"chunk_grid": regular(2**32, 2**32)}, "limit"),
    "shard entries": ({"chunk_grid": regular(2**20, 2**20), "codecs": in_shards(1)}, "limit"),
    "shard levels": ({"codecs": in_shards(12)}, "limit"),
    "long run": ({"shape": [2**62, 4], "chunk_grid": rectilinear([[1, 2**62]], 1)}, "limit"),
    "zero edge": ({"chunk_grid": regular(0, 2)}, "chunk"),
    "other rank": ({"chunk_grid": regular(2)}, "rank"),
    "negative length": ({"shape": [-2, 2]}, "shape"),
    "short grid": ({"chunk_grid": rectilinear([1], [2])}, "chunk"),
    "uneven shard": ({"codecs": in_shards(1, (2, 3))}, "divide"),
    "zero inner edge": ({"codecs": in_shards(1, (0, 1))}, "shape"),
    "transpose": ({"codecs": [{"name": "transpose", "configuration": {"order": [0, 0]}}, "bytes"]}, "transpose"),
    "no codecs": ({"codecs": []}, "codec"),
    "unknown codec": ({"codecs": [{"name": "bytes"}, {"name": "squash"}]}, "squash"),
    "unknown field": ({"offsets": [1, 1]}, "offsets"),
    "fill": ({"fill_value": "soup"}, "fill"),
    "format": ({"zarr_format": 4}, "format"),
    "other separator": ({"chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}}}, "separator"),
}


@pytest.mark.parametrize("name", BAD_METADATA)
def test_bad_metadata(store, assert_refused, name):
    changes, cause = BAD_METADATA[name]
    stores.edit_metadata(write(store, np.full((2, 2), NAN), (2, 2), compressors=None), **changes)
    assert_refused(cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b"", "zarr.json"), (b"[]", "zarr.json"), (b'{"a": \xff}', "zarr.json"), (b'{"a":' * 100_000, "limit")],
    ids=["empty", "list", "not text", "nested"],
)
def test_metadata_that_is_no_document(store, assert_refused, text, cause):
    (write(store, [NAN], (1,)) / "zarr.json").write_bytes(text)
    assert_refused(cause, stores.COMMANDS)


def test_too_many_markers(store, assert_refused):
    write(store, [NAN], (1,), attributes={"missing_value": list(range(1000))})
    assert_refused("limit", ["scan", "prune", "consolidate"])


def test_oversized_metadata(cli, store):
    os.truncate(write(store, [NAN], (1,)) / "zarr.json", 8 << 30)
    assert "limit" in cli("scan", store, status=1, preexec_fn=cap_memory).stderr


def test_one_broken_array_hides_no_other(cli, store, tmp_path):
    for name in "abc":
        write(store / name, [NAN, 1], (1,))
    (store / "b/zarr.json").write_text("{")
    for command in ["scan", "plan", "prune"]:
        report = cli.json(command, store, status=1)
        assert (list(stores.by_path(report)), [error["path"] for error in report["errors"]]) == (["a", "c"], ["b"])
    assert "b/zarr.json" in cli(*stores.request("rechunk", store, tmp_path), status=1).stderr
