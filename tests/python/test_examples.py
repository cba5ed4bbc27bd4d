"""The examples do what they say."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import chunkscan
from stores import read, read_dataset, write_ocean
from windows import cut, origins_with_data

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_field_from_a_shader_is_stored_without_its_empty_chunks(cli, tmp_path):
    store = tmp_path / "plume.zarr"
    subprocess.run([Path(cli.path).with_name("examples") / "field_to_zarr", store], check=True, timeout=300)
    [array] = cli.json("scan", store, "--stats")["arrays"]
    assert 0 < array["stored"] == array["chunks"] - array["empty"] < array["chunks"] / 2

    y, x = np.mgrid[:2048, :2048] / 2048
    inside = abs(y - 0.5) < 0.2 * (x - 0.1)
    # Only cells on the very edge of the plume may round the other way.
    assert np.count_nonzero(np.isnan(read(store)) == inside) < 2048


@pytest.fixture
def training(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return importlib.import_module("train_batches")


def assert_trains_on(training, monkeypatch, cells, *arguments):
    """Each patch with data arrives once, normalised and shuffled, in the memory that `batches` has filled."""
    filled, seen, drawn = [], [], []
    batches = chunkscan.batches

    def watched_batches(*arguments, **options):
        for origins, cells in batches(*arguments, **options):
            drawn.extend(origins.tolist())
            filled.append(cells)
            yield origins, cells

    def train_step(tensor):
        assert tensor is not filled[-1]
        assert tensor.ctypes.data == filled[-1].ctypes.data
        seen.append(tensor)

    monkeypatch.setattr(chunkscan, "batches", watched_batches)
    monkeypatch.setattr(training, "train_step", train_step)
    training.main(*arguments)

    expected = origins_with_data(~np.isnan(cells), training.PATCH, training.STRIDE, training.MIN_VALID).tolist()
    assert sorted(drawn) == expected != drawn
    assert len(seen) > 1
    assert {len(batch) for batch in seen[:-1]} == {training.BATCH_SIZE}
    cells = cells.astype("f8")
    normalised = np.nan_to_num((cells - np.nanmean(cells)) / np.nanstd(cells))
    np.testing.assert_allclose(np.concatenate(seen), cut(normalised, drawn, training.PATCH, 0), atol=1e-5)


def test_training_batches_are_normalised_and_not_copied(training, monkeypatch):
    assert_trains_on(training, monkeypatch, read(EXAMPLES / "sample.zarr/sst"))


@pytest.mark.parametrize("name", ["ice", "depth"])
def test_training_batches_have_neither_packing_nor_markers(training, monkeypatch, tmp_path, name):
    for constant, value in {"PATCH": (1, 3, 4), "STRIDE": (1, 1, 2), "BATCH_SIZE": 5}.items():
        monkeypatch.setattr(training, constant, value)
    write_ocean(tmp_path, 2)
    assert_trains_on(training, monkeypatch, read_dataset(tmp_path)[name].values, tmp_path, name)


def test_the_training_example_runs_from_any_folder(tmp_path):
    command = [sys.executable, EXAMPLES / "train_batches.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).startswith("32 patches: mean ")
