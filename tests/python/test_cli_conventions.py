"""Cells mean what they mean to xarray: times, `_Unsigned`, markers, and the rule `cf`."""

import json

import numpy as np
import pytest
import xarray as xr
import zarr

import stores
from stores import NAN, assert_same_bits, by_path, chunk_files, metadata, read, read_dataset, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

NAT = -(2**63)
DURATIONS = ["days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds"]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def scan(cli, path, *flags):
    """Each array's statistics. With one cell to a chunk, `cells` are the positions of the valid ones."""
    arrays = by_path(cli.json("scan", path, "--stats", "--list", "data", *flags))
    return {name: array | {"cells": [index for [index] in array["listed"]]} for name, array in arrays.items()}


class TestTimes:
    @pytest.mark.parametrize("zarr_format", [2, 3])
    @pytest.mark.parametrize("rule", ["auto", "cf", "nan"])
    def test_as_xarray_writes_them(self, cli, store, zarr_format, rule, backend):
        lags = np.array([0, "NaT", 36, 0, "NaT"], "m8[h]").astype("m8[ns]")
        dataset = xr.Dataset({"lag": ("x", lags), "launch": ("x", np.datetime64("1999-03-04", "ns") + lags)})
        dataset.to_zarr(store, zarr_format=zarr_format, encoding={name: {"chunks": (1,)} for name in dataset})
        found = scan(cli, store, "--empty", rule, "--backend", backend)
        for name, variable in read_dataset(store, decode_timedelta=True).items():
            assert found[name]["cells"] == np.flatnonzero(variable.notnull()).tolist() == [0, 2, 3]
            assert [found[name][key] for key in ["data_type", "missing", "min", "max"]] == ["int64", ["NaT"], 0, 36]

    @pytest.mark.parametrize(
        ("rule", "time", "plain"),
        [("auto", [0, 2], [1, 2]), ("nan", [0, 2], [0, 1, 2]), ("fill", [2], [1, 2]), ("5", [0], [0, 1])],
    )
    def test_only_time_units_make_a_nat(self, cli, store, rule, time, plain):
        times = [*DURATIONS, "hours since 1900-01-01 00:00:00", "ns since 1970-01-01"]
        others = ["m", "days per year", "", 3]
        for number, units in enumerate(times + others):
            write(store / f"{number:02}", np.array([0, NAT, 5]), (1,), 0, attributes={"units": units})
        found = [array["cells"] for array in scan(cli, store, "--empty", rule).values()]
        assert found == [time] * len(times) + [plain] * len(others)

    def test_a_narrower_integer_has_no_nat(self, cli, store):
        write(store, np.array([-(2**31), 1], "i4"), (1,), 0, attributes={"units": "days since 2001-01-01"})
        assert scan(cli, store, "--empty", "nan")[""]["cells"] == [0, 1]

    def test_prune_keeps_the_reference_date_and_a_new_fill_frees_the_nats(self, cli, store, output):
        cells = np.array([0, NAT, 5])
        write(store, cells, (1,), 0, attributes={"units": "days since 2001-01-01"})
        [pruned] = cli.json("prune", store)["arrays"]
        assert (pruned["removed"], pruned["kept_empty"]) == (0, 1)
        cli("rechunk", store, output, "--fill-value", NAT)
        assert chunk_files(output) == ["c/0", "c/2"]
        assert_same_bits(read(output), cells)

    @pytest.mark.parametrize("dtype", ["<M8[s]", ">M8[ms]", "<m8[ns]"])
    @pytest.mark.parametrize("zarr_format", [2, 3])
    def test_absent_times_under_a_null_fill_are_nat(self, cli, store, output, dtype, zarr_format):
        write(store, np.array([0, 7]).astype(dtype), (1,), None, zarr_format=2)
        stores.edit_metadata(store, shape=[5], fill_value=None)
        cells = read(store)
        assert scan(cli, store)[""]["cells"] == np.flatnonzero(~np.isnat(cells)).tolist() == [0, 1]
        cli("rechunk", store, output, "--chunks", "3", "--zarr-format", zarr_format)
        assert_same_bits(read(output), cells)
        assert metadata(output)["fill_value"] in {2: [None], 3: [NAT, "NaT"]}[zarr_format]

    @pytest.mark.parametrize("zarr_format", [2, 3])
    @pytest.mark.parametrize("dtype", stores.TIME_TYPES)
    def test_under_cf_a_numpy_time_has_no_marker_but_nat(self, cli, store, zarr_format, dtype):
        cells = np.array([0, NAT, 5]).astype(dtype)
        write(store, cells, (1,), cells[0], zarr_format=zarr_format, attributes={"missing_value": 5})
        found = scan(cli, store, "--empty", "cf")[""]
        assert (found["cells"], found["missing"]) == ([0, 2], ["NaT"])


class TestUnsigned:
    @staticmethod
    def cells(dtype):
        """Bit patterns whose order depends on the sign: zero, one, the top bit alone, all but one, and all."""
        unsigned = np.dtype(f"u{np.dtype(dtype).itemsize}")
        most = np.iinfo(unsigned).max
        return np.array([0, 1, most // 2 + 1, most - 1, most], unsigned).view(dtype)

    def test_extremes_and_masks_are_those_of_xarray(self, cli, store, backend):
        zarr.create_group(store)
        for dtype in ["i1", "i2", "i4", "u1", "u2", "u4"]:
            cells = self.cells(dtype)
            attributes = {"_Unsigned": json.dumps(dtype[0] == "i"), "_FillValue": -1}
            write(store / dtype, cells, (1,), 0, attributes=attributes, dimension_names=["x"])
        found = scan(cli, store, "--backend", backend)
        for name, variable in read_dataset(store, consolidated=False).items():
            assert found[name]["cells"] == np.flatnonzero(variable.notnull()).tolist() == [0, 1, 2, 3]
            assert (found[name]["min"], found[name]["max"]) == (variable.min(), variable.max())
            assert found[name]["data_type"] == np.dtype(name).name

    def test_spellings(self, cli, store):
        cases = [("i8", spelling, "u8") for spelling in ["true", "True", "TRUE", True]]
        cases += [("u8", spelling, "i8") for spelling in ["false", "False", False]]
        cases += [("i8", "false", "i8"), ("u8", "true", "u8"), ("i8", "perhaps", "i8")]
        for number, (dtype, spelling, _) in enumerate(cases):
            write(store / f"{number:02}", self.cells(dtype), (5,), 0, attributes={"_Unsigned": spelling})
        found = [(array["min"], array["max"]) for array in scan(cli, store, "--empty", "nan").values()]
        assert found == [(self.cells(meant).min(), self.cells(meant).max()) for *_, meant in cases]

    @pytest.mark.parametrize("number", [-2, 65534])
    @pytest.mark.parametrize(("dtype", "unsigned", "shown"), [("i2", "true", 65534), ("u2", "false", -2)])
    def test_a_number_may_have_either_sign(self, cli, store, output, dtype, unsigned, shown, number):
        cells = self.cells(dtype)
        write(store, cells, (1,), 0, attributes={"_Unsigned": unsigned, "missing_value": number})
        for rule in ["auto", number]:
            found = scan(cli, store, "--empty", rule)[""]
            assert (found["cells"], found["missing"]) == ([0, 1, 2, 4], [shown])
        for fill in ["masked", number]:
            cli("rechunk", store, output, "--fill-value", fill, "--overwrite")
            assert (metadata(output)["fill_value"], "c/3" in chunk_files(output)) == (cells[3], False)
            assert_same_bits(read(output), cells)

    def test_the_mask_of_a_v2_fill_survives_in_v3(self, cli, store, output):
        zarr.create_group(store, zarr_format=2)
        attributes = {"_Unsigned": "true", "_ARRAY_DIMENSIONS": ["x"]}
        write(store / "v", self.cells("i2"), (1,), -2, dense=False, zarr_format=2, attributes=attributes)
        cli("rechunk", store, output, "--zarr-format", 3)
        xr.testing.assert_identical(*(read_dataset(path, consolidated=False) for path in [output, store]))
        assert scan(cli, store)["v"]["missing"] == scan(cli, output)["v"]["missing"] == [65534]

    def test_coordinates(self, cli, store):
        named = {"dimension_names": ["x"]}
        write(
            store / "x", np.array([100, 200, 250], "u1").view("i1"), (3,), 0, attributes={"_Unsigned": "true"}, **named
        )
        write(store / "v", [NAN, 1, 2], (1,), **named)
        [ends] = scan(cli, store)["v"]["domain_coordinates"]
        assert (ends["first"], ends["last"]) == (200, 250)


class TestOverflow:
    @pytest.mark.parametrize(("dtype", "marker"), [("f2", 1e5), ("f2", -65520), ("f4", 1e39), ("f4", -1e300)])
    def test_a_finite_marker_never_becomes_an_infinity(self, cli, store, dtype, marker):
        write(store, np.array([np.inf, -np.inf, NAN], dtype), (1,), attributes={"_FillValue": marker})
        for rule in ["auto", "cf", marker]:
            found = scan(cli, store, f"--empty={rule}")[""]
            assert (found["cells"], found["missing"]) == ([0, 1], ["NaN"])
        assert "cannot hold" in cli("scan", store, f"--empty={marker}").stderr

    @pytest.mark.parametrize(("marker", "valid"), [(3.4028235e38, [1]), (np.inf, [0])])
    def test_the_greatest_value_and_infinity_itself_still_mask(self, cli, store, marker, valid):
        write(store, np.array([np.finfo("f4").max, np.inf], "f4"), (1,), attributes={"missing_value": marker})
        assert scan(cli, store)[""]["cells"] == valid


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_cf_counts_what_xarray_counts(cli, tmp_path, zarr_format):
    found = by_path(cli.json("scan", stores.write_ocean(tmp_path, zarr_format), "--stats", "--empty", "cf"))
    dataset = read_dataset(tmp_path)
    assert {"count", "land", "seen", "ice"} <= found.keys()
    assert {name: array["valid"] for name, array in found.items()} == {name: dataset[name].count() for name in found}


def test_under_cf_the_background_of_a_plain_v3_array_is_data(cli, store):
    write(store, np.array([0, 4], "i2"), (1,), 0)
    assert [scan(cli, store, "--empty", rule)[""]["cells"] for rule in ["auto", "cf"]] == [[1], [0, 1]]
    assert cli.json("prune", store, "--empty", "cf")["arrays"][0]["removed"] == 0


@pytest.mark.parametrize(
    ("options", "rule", "is_valid"),
    [
        ({"fill": 0, "attributes": {"_FillValue": -1}}, "auto", True),
        ({"fill": 0, "attributes": {"_FillValue": -1}, "shards": (10,)}, "auto", True),
        ({"fill": None, "zarr_format": 2}, "auto", True),
        ({"fill": 0}, "cf", True),
        ({"fill": 0}, "nan", True),
        ({"fill": 0}, "auto", False),
        ({"fill": 0, "attributes": {"_FillValue": -1}}, "fill", False),
        ({"fill": -1, "attributes": {"_FillValue": -1}}, "auto", False),
    ],
)
def test_absent_chunks_that_read_as_valid_are_counted_in_a_warning(cli, store, options, rule, is_valid):
    write(store / "wind", np.ones(6, "i2"), (2,), **options)
    assert cli.json("scan", store, "--empty", rule)["warnings"] == []
    stores.edit_metadata(store / "wind", shape=[80])
    warnings = cli.json("scan", store, "--empty", rule)["warnings"]
    assert [all(word in warning for word in ["absent", "37", "wind"]) for warning in warnings] == [True] * is_valid


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (np.array([5_400_000.125, 5_400_000.375]), "x 5400000.125 to 5400000.375"),
        (np.array([0.1, 12.345678901234]), "x 0.1 to 12.345678901234"),
        (np.array([0.1, 12.3], "f4"), "x 0.1 to 12.3"),
    ],
)
def test_coordinates_are_printed_with_the_digits_of_their_type(cli, store, values, shown):
    write(store / "x", values, (2,), dimension_names=["x"])
    write(store / "v", np.ones(2, "f4"), (2,), dimension_names=["x"])
    assert f"{shown}\n" in cli("scan", store, "--domain").stdout
