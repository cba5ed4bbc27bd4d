"""What v3 metadata says must be understood stops a job, and what it calls optional does not."""

import numpy as np
import pytest
import zarr

import stores
from stores import NAN, assert_same_bits, by_path, metadata, read, snapshot, write

CELLS = np.array([1, 2, NAN, NAN])
OPTIONAL = {"name": "example.tint", "configuration": {"hue": 3}, "must_understand": False}


@pytest.fixture
def store(tmp_path):
    group = zarr.create_group(tmp_path / "in.zarr")
    group.create_group("guarded").create_group("deep")
    for path in ["guarded/deep/v", "open"]:
        write(tmp_path / "in.zarr" / path, CELLS, (2,))
    return tmp_path / "in.zarr"


@pytest.mark.parametrize("value", [{"must_understand": True}, {"name": "tint"}, 7], ids=["true", "unsaid", "number"])
def test_an_unknown_field_of_a_group_guards_all_below_it(cli, store, tmp_path, value):
    stores.edit_metadata(store / "guarded", tint=value)
    before = snapshot(store / "guarded")
    for command in ["scan", "plan", "prune"]:
        report = cli.json(command, store, status=1)
        assert list(by_path(report)) == ["open"]
        assert ["tint" in error["reason"] for error in report["errors"]] == [True]
    assert "tint" in cli("rechunk", store, tmp_path / "out.zarr", status=1).stderr
    assert snapshot(store / "guarded") == before
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize("group", ["", "guarded", "guarded/deep"])
@pytest.mark.parametrize("named", ["guarded/deep", "guarded/deep/v"])
def test_naming_an_array_does_not_get_past_its_groups(cli, store, group, named):
    stores.edit_metadata(store / group, tint={"must_understand": True})
    before = snapshot(store)
    for command in ["scan", "prune"]:
        assert "tint" in cli(command, store, "--array", named, status=1).stderr
    assert snapshot(store) == before


def test_an_optional_field_of_a_group_is_ignored_and_kept(cli, store, tmp_path):
    stores.edit_metadata(store / "guarded", tint=OPTIONAL, consolidated_metadata=None)
    cli("rechunk", store, tmp_path / "out.zarr")
    assert metadata(tmp_path / "out.zarr/guarded")["tint"] == OPTIONAL
    assert [array["removed"] for array in cli.json("prune", store)["arrays"]] == [1, 1]


def extend(store, place, extension):
    document = metadata(store)
    codecs = document["codecs"]
    if place == "inner codec":
        codecs[0]["configuration"]["codecs"].append(extension)
    elif place.endswith("codec"):
        codecs.insert(0 if place == "first codec" else len(codecs), extension)
    else:
        document[place] = [extension]
    stores.edit_metadata(store, **document)


PLACES = ["first codec", "last codec", "inner codec", "storage_transformers", "extensions"]


@pytest.mark.parametrize("place", PLACES)
def test_an_optional_extension_of_an_array_is_ignored(cli, tmp_path, place):
    store = write(tmp_path / "in.zarr", CELLS, (2,), shards=(4,) if place == "inner codec" else None)
    plain, expected = stores.metadata_file(store).read_text(), cli.json("scan", store, "--stats")["arrays"]
    extend(store, place, OPTIONAL)
    assert cli.json("scan", store, "--stats")["arrays"] == expected
    cli("rechunk", store, tmp_path / "out.zarr", "--chunks", "3")
    assert cli.json("scan", tmp_path / "out.zarr", "--stats")["arrays"][0]["max"] == 2
    assert cli.json("prune", store)["arrays"][0]["removed"] == 1
    stores.metadata_file(store).write_text(plain)
    assert_same_bits(read(store), CELLS)


@pytest.mark.parametrize("said", [{"must_understand": True}, {}], ids=["true", "unsaid"])
@pytest.mark.parametrize("place", PLACES)
def test_any_other_extension_fails_the_array(cli, tmp_path, place, said):
    store = write(tmp_path / "in.zarr", CELLS, (2,), shards=(4,) if place == "inner codec" else None)
    extend(store, place, {"name": "example.tint"} | said)
    before = snapshot(tmp_path)
    for command in ["scan", "prune", "consolidate", "export"]:
        error = cli(*stores.request(command, store, tmp_path), status=1).stderr
        assert "example.tint" in error or place in error
    assert snapshot(tmp_path) == before


def test_a_known_codec_is_applied_even_if_it_is_called_optional(cli, tmp_path):
    serializer, compressor = metadata(write(tmp_path, CELLS, (2,)))["codecs"]
    stores.edit_metadata(tmp_path, codecs=[serializer, compressor | {"must_understand": False}])
    [array] = cli.json("scan", tmp_path, "--stats")["arrays"]
    assert (array["valid"], array["max"]) == (2, 2)
