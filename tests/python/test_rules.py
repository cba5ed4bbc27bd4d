"""The rules that `verify` holds an archive to, besides being readable."""

import datetime

import numpy as np
import pytest

import chunkscan
from stores import NAN, write

STEPS = 10
EVERY_RULE = ["--by", "time", "--min-valid", "90%", "--range", "270..300", "--varying"]


@pytest.fixture
def cells():
    return np.random.default_rng(3).uniform(275, 295, (STEPS, 10, 10)).astype("f4")


@pytest.fixture
def archive(tmp_path):
    """Writes `sst` in chunks of two days, beside coordinates and bounds that lie outside its range."""

    def write_archive(sst, days=range(STEPS), since="2024-03-01", fill=NAN, dense=True, **attributes):
        store = tmp_path / "archive.zarr"

        def add(name, values, dimensions, chunks=None, fill=NAN, **attributes):
            options = {"name": name, "dimension_names": dimensions, "attributes": attributes, "dense": dense}
            write(store, values, chunks or values.shape, fill, **options)

        times = np.array(days, "f8")
        add("sst", sst, ["time", "y", "x"], (2, 10, 5), fill, **attributes)
        add("time", times, ["time"], units=f"days since {since}", bounds="time_bounds")
        add("time_bounds", np.stack([times, times], axis=1), ["time", "side"])
        add("y", np.arange(10.0), ["y"])
        return store

    return write_archive


@pytest.fixture
def breaches(cli, backend):
    """Gives the reason for each `(path, rule, steps)`, and holds the exit code to them."""

    def verify(store, *flags):
        found = cli.json("verify", store, *flags, "--backend", backend, status=(0, 1))["breaches"]
        cli("verify", store, *flags, status=int(bool(found)))
        reasons = {(it["path"], it["rule"], it["steps"] and tuple(it["steps"])): it["reason"] for it in found}
        assert len(reasons) == len(found)
        return reasons

    return verify


def test_a_sound_archive_passes_and_its_coordinates_are_exempt(archive, cells, breaches):
    assert not breaches(archive(cells), *EVERY_RULE)


def test_without_rules_only_damage_counts(archive, cells, breaches):
    cells[3] = NAN
    assert not breaches(archive(cells, days=[0] * STEPS))


@pytest.mark.parametrize("dense", [True, False])
def test_neighbouring_blank_steps_are_one_gap(archive, cells, breaches, dense):
    cells[[2, 3, 4, 9]] = NAN
    found = breaches(archive(cells, dense=dense), *EVERY_RULE)
    assert list(found) == [("sst", "gap", (2, 5)), ("sst", "gap", (9, 10))]
    assert "2024-03-03 to 2024-03-05" in found["sst", "gap", (2, 5)]


def test_jumps_and_disorder_are_told_once_of_the_coordinate(archive, cells, breaches):
    found = breaches(archive(cells, days=[0, 1, 2, 6, 7, 8, 8, 9, 10, 11]), "--by", "time")
    assert list(found) == [("time", "jump", (3, 4)), ("time", "disorder", (6, 7))]
    assert "2024-03-07" in found["time", "jump", (3, 4)]


@pytest.mark.parametrize("share", ["90%", "0.9"])
def test_a_step_needs_its_share_of_the_median(archive, cells, breaches, share):
    cells[1].flat[:10] = NAN
    cells[5].flat[:11] = NAN
    cells[6].flat[:60] = NAN
    cells[8] = NAN
    found = breaches(archive(cells), "--by", "time", "--min-valid", share)
    assert list(found) == [("sst", "min_valid", (5, 7)), ("sst", "gap", (8, 9))]


def test_a_range_includes_its_ends(archive, cells, breaches):
    cells[0, 0, :2] = 270.1, 300.1
    cells[4, 9, 9] = 573.5
    cells[7, 0, 0] = -np.inf
    store = archive(cells)
    found = breaches(store, "--by", "time", "--range", "270.1..300.1")
    assert list(found) == [("sst", "range", (4, 5)), ("sst", "range", (7, 8))]
    assert all(words in found["sst", "range", (4, 5)] for words in ["2024-03-05", "573.5"])
    assert list(breaches(store, "--range", "..300.1")) == [("sst", "range", None)]


def test_a_named_range_replaces_an_unnamed_one_and_reaches_coordinates(archive, cells, breaches):
    found = breaches(archive(cells), "--range", "0..1", "--range", "sst=270..300", "--range", "y=-5..5")
    assert list(found) == [("y", "range", None)]


def test_a_range_is_in_physical_units(archive, cells, breaches):
    packed = ((cells - 280) * -100).astype("i2")
    packed[0, 0, 0] = -32767
    packed[3, 2, 1] = -4000
    store = archive(packed, fill=-32767, scale_factor=-0.01, add_offset=280.0)
    found = breaches(store, "--by", "time", "--range", "270..300")
    assert list(found) == [("sst", "range", (3, 4))]
    assert "320" in found["sst", "range", (3, 4)]


def test_absent_chunks_breach_a_range_if_they_are_valid(archive, cells, breaches):
    cells[:2, :, :5] = 0
    store = archive(cells, fill=0, dense=False)
    assert not breaches(store, "--range", "270..", "--empty", "fill")
    for rule in ["auto", "nan"]:
        assert list(breaches(store, "--range", "270..", "--empty", rule)) == [("sst", "range", None)]


def test_freshness_goes_by_the_last_step_with_data(archive, cells, breaches):
    cells[7:] = NAN
    today = datetime.datetime.now(datetime.UTC).date()
    store = archive(cells, since=today - datetime.timedelta(days=STEPS - 1))
    gap = ("sst", "gap", (7, 10))
    assert list(breaches(store, "--by", "time", "--fresh", "5d")) == [gap]
    assert list(breaches(store, "--by", "time", "--fresh", "48h")) == [("sst", "stale", (6, 7)), gap]


def test_freshness_needs_dates(cli, archive, cells):
    assert "no coordinate of dates" in cli("verify", archive(cells), "--by", "y", "--fresh", "2d", status=1).stderr


def test_constant_and_copied_steps(archive, cells, breaches):
    cells[0] = 280
    cells[0, 0, 0] = NAN
    cells[2:4] = cells[1]
    # Neither the same values in other places, nor a single valid cell, is a breach.
    cells[5] = cells[4, ::-1]
    cells[7].flat[1:] = NAN
    found = breaches(archive(cells), "--by", "time", "--varying")
    assert list(found) == [("sst", "constant", (0, 1)), ("sst", "copy", (2, 4))]
    assert "2024-03-02" in found["sst", "copy", (2, 4)]


def test_steps_keep_their_indices_under_a_selection(archive, cells, breaches):
    cells[[1, 6]] = NAN
    assert list(breaches(archive(cells), *EVERY_RULE, "--isel", "time=3:")) == [("sst", "gap", (6, 7))]


def test_damaged_steps_breach_nothing_more_and_the_others_are_judged(cli, archive, cells, backend):
    cells[2, 0, 9] = 999
    cells[8] = NAN
    store = archive(cells)
    (store / "sst/c/1/0/0").write_bytes(b"cut short")
    report = cli.json("verify", store, *EVERY_RULE, "--backend", backend, status=1)
    assert [chunk["key"] for array in report["arrays"] for chunk in array["damaged"]] == ["sst/c/1/0/0"]
    assert [(breach["rule"], breach["steps"]) for breach in report["breaches"]] == [("gap", [8, 9])]


def test_the_table_leads_with_what_is_wrong(cli, archive, cells):
    cells[3] = NAN
    table = cli("verify", archive(cells), "--by", "time", status=1).stdout
    assert table.index("2024-03-04") < table.index("chunks checked")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--min-valid", "90%"], "--by"),
        (["--fresh", "2d"], "--by"),
        (["--varying"], "--by"),
        (["--by", "time", "--min-valid", "90"], "90%"),
        (["--by", "time", "--fresh", "2"], "2d"),
        (["--range", "300..270"], "270..300"),
        (["--range", ".."], "260..310"),
        (["--range", "nan..1"], "260..310"),
    ],
)
def test_a_senseless_rule_is_wrong_usage(cli, tmp_path, flags, advice):
    assert advice in cli("verify", tmp_path, *flags, status=2).stderr


@pytest.mark.parametrize("flags", [["--by", "tiem"], ["--range", "sts=0..1"]])
def test_a_mistyped_name_never_passes(cli, archive, cells, flags):
    assert "time" in cli("verify", archive(cells), *flags, status=1).stderr


@pytest.fixture
def faulty(archive, cells):
    cells[1] = NAN
    cells[3, :5] = NAN
    cells[5, 0, 0] = 400
    cells[8] = cells[7]
    return archive(cells)


@pytest.mark.parametrize(
    "keywords",
    [
        {"min_valid": "90%", "range": "270..300", "fresh": "2d"},
        {"min_valid": 0.9, "range": {"sst": (270, 300)}, "fresh": datetime.timedelta(days=2)},
        {"min_valid": 0.9, "range": (None, 300), "fresh": np.timedelta64(48, "h")},
        {"min_valid": 0.9, "range": ["sst=..300", "y=0..9"], "fresh": "2d"},
    ],
)
def test_python_reports_breaches_and_raises_nothing(faulty, keywords):
    report = chunkscan.verify(faulty, by="time", varying=True, **keywords)
    expected = [("gap", (1, 2)), ("min_valid", (3, 4)), ("range", (5, 6)), ("copy", (8, 9)), ("stale", (9, 10))]
    assert [(breach.rule, breach.steps) for breach in report.breaches] == expected


def test_python_names_the_missing_keyword(faulty):
    with pytest.raises(ValueError, match="by="):
        chunkscan.verify(faulty, varying=True)


def test_a_cluster_finds_the_same_breaches(faulty, client):
    rules = {"by": "time", "min_valid": 0.9, "range": "270..300", "varying": True}
    alone = chunkscan.verify(faulty, **rules).to_dict()["breaches"]
    assert alone and chunkscan.verify(faulty, client=client, **rules).to_dict()["breaches"] == alone
