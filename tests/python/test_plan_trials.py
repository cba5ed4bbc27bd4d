"""`plan` on parts and patterns, and its trials of compressors, held to what `rechunk` then writes."""

import numpy as np
import pytest
import zarr

import chunkscan
from folders import write_days
from stores import NAN, write


def written_bytes(store, output, **options):
    chunkscan.rechunk(store, output, **options)
    return chunkscan.scan(output).arrays[0].stored_bytes


@pytest.mark.parametrize("compressor", ["none", "zstd:9", "gzip", "blosc-zstd", "blosc-lz4:1"])
def test_a_small_array_is_tried_whole(tmp_path, compressor):
    cells = np.random.default_rng(0).normal(280, 5, (9, 50, 70)).round(1).astype("f4")
    cells[:, :20, :40] = NAN
    store = write(tmp_path / "a.zarr", cells, (1, 50, 70))
    (trial,) = chunkscan.plan(store, chunks=(9, 20, 20), trials=compressor).arrays[0].trials
    expected = written_bytes(store, tmp_path / "out.zarr", chunks=(9, 20, 20), compressor=compressor)
    assert (trial.compressor, trial.stored_bytes) == (compressor, expected)
    assert trial.decode_gb_per_s is not None


def test_a_sparse_array_is_sampled_where_it_has_data(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(10**6, 10**6), chunks=(200, 200), dtype="u2")
    levels = np.arange(1, 401)[:, None] * 9
    array[5000:5400, 800:1200] = np.random.default_rng(0).integers(0, levels, (400, 400))
    (trial,) = chunkscan.plan(tmp_path / "a.zarr", chunks=(8, 10), trials=["zstd"]).arrays[0].trials
    expected = written_bytes(tmp_path / "a.zarr", tmp_path / "out.zarr", chunks=(8, 10), compressor="zstd")
    assert trial.stored_bytes == pytest.approx(expected, rel=0.03)


def test_an_array_without_data_takes_nothing(cli, tmp_path):
    store = write(tmp_path / "a.zarr", [NAN, NAN], (1,))
    trials = cli.json("plan", store, "--try=zstd")["arrays"][0]["trials"]
    assert trials == [{"compressor": "zstd", "stored_bytes": 0, "decode_gb_per_s": None}]


def test_damage_in_the_sample_is_an_error(cli, tmp_path):
    store = write(tmp_path / "a.zarr", [1.0, 2.0], (1,))
    (store / "c/1").write_bytes(b"rot")
    cli("plan", store)
    assert "c/1" in cli("plan", store, "--try=none", status=1).stderr


def test_a_pattern_is_planned_as_it_would_be_joined(cli, tmp_path):
    for day in [0, 1, 4]:
        write_days(tmp_path / f"{day}.nc", [day], scale_factor=0.5 + day)
    flags = ["--array=v", "--step=1d", "--unpack=float64", "--isel=time=1:", "--try=none,zstd"]
    (array,) = cli.json("plan", tmp_path / "*.nc", *flags)["arrays"]
    assert (array["shape"], array["chunk_bytes"], array["trials"][0]["stored_bytes"]) == ([4, 2], 64, 64)
    assert "estimated size" in cli("plan", tmp_path / "*.nc", *flags).stdout


def test_a_bare_shape_has_nothing_to_try(cli):
    cli("plan", "--shape=4", "--dtype=f4", "--try=zstd", status=2)
    with pytest.raises(TypeError, match="need a store"):
        chunkscan.plan(shape=(4,), dtype="f4", trials="zstd")
