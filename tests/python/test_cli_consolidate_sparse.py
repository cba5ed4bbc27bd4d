"""Sparse copies merge without losing a valid cell or unmasking a masked one, whatever their fill value means."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr
import zarr

import stores
from stores import NAN, assert_same_bits, read, write

SHAPE = (48, 40)
MARKERS = [-9, -8]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


@dataclass
class Kind:
    """A kind of array under one rule. `unwritten` is what that rule takes as missing in a sparse copy, besides NaN."""

    dtype: str
    options: dict
    rule: str
    unwritten: list
    # Whether `auto` or the rule calls the fill value valid.
    keeps_masks: bool

    @property
    def fill(self):
        return self.options["fill"] or 0

    def is_missing(self, cells):
        return np.isnan(cells) | np.isin(cells, self.unwritten)


MARKED = {"attributes": {"missing_value": MARKERS}}
KINDS = {
    "packed-auto": Kind("i2", {"fill": 0} | MARKED, "auto", MARKERS, True),
    "packed-cf": Kind("i2", {"fill": 0} | MARKED, "cf", MARKERS, True),
    "packed-fill": Kind("i2", {"fill": 0} | MARKED, "fill", [0, *MARKERS], True),
    "packed-number": Kind("i2", {"fill": 0} | MARKED, "-8", [-8], True),
    "float-nan": Kind("f4", {"fill": 0} | MARKED, "nan", [], True),
    "plain-auto": Kind("f4", {"fill": 0}, "auto", [0], False),
    "plain-cf": Kind("f8", {"fill": 0}, "cf", [], True),
    "masked-fill": Kind("f4", {"fill": -9} | MARKED, "fill", MARKERS, False),
    "nan-fill": Kind("f4", {"fill": NAN} | MARKED, "auto", MARKERS, False),
    "v2-auto": Kind("i4", {"fill": 0, "zarr_format": 2} | MARKED, "auto", [0, *MARKERS], False),
    "v2-null": Kind("i4", {"fill": None, "zarr_format": 2} | MARKED, "auto", MARKERS, True),
}


def write_copy(path, kind, cells, chunks, is_stored):
    """Writes the chunks by hand, so that any may be absent, and since zarr-python is slow."""
    options = {"fill_value" if name == "fill" else name: value for name, value in kind.options.items()}
    keys = {"name": "v2", "separator": "."}
    zarr.create_array(
        path, shape=SHAPE, dtype=kind.dtype, chunks=chunks, compressors=None, chunk_key_encoding=keys, **options
    )
    for (row, column), where in stores.chunk_slices(SHAPE, chunks):
        if is_stored[where].all():
            (path / f"{row}.{column}").write_bytes(cells[where].tobytes())
    return path


def random_copies(folder, kind, seed):
    """Copies in which no valid fill value meets older data, their merge, and which of its cells are valid."""
    random = np.random.default_rng(seed)
    merged = np.full(SHAPE, kind.fill, kind.dtype)
    has_valid, has_stored, copies = np.zeros(SHAPE, bool), np.zeros(SHAPE, bool), []
    for number, chunks in enumerate([(2, 40), (8, 10), (1, 40), (3, 20)]):
        special = [kind.fill, *MARKERS, *([NAN] if kind.dtype[0] == "f" else [])]
        cells = np.where(random.random(SHAPE) < 0.25, random.integers(1, 999, SHAPE), random.choice(special, SHAPE))
        cells = cells.astype(kind.dtype)
        is_stored = (random.random(np.floor_divide(SHAPE, chunks)) < 0.6).repeat(chunks[0], 0).repeat(chunks[1], 1)
        if not kind.is_missing(kind.fill):
            cells[(cells == kind.fill) & has_valid & (merged != kind.fill)] = 1000 + number
        is_valid = is_stored & ~kind.is_missing(cells)
        merged = np.where(is_valid | (is_stored & ~has_stored & kind.keeps_masks), cells, merged)
        has_valid, has_stored = has_valid | is_valid, has_stored | is_stored
        copies.append(write_copy(folder / f"{number}.zarr", kind, cells, chunks, is_stored))
    return copies, merged, has_valid


STAGED = ["--chunks", "48,2", "--max-mem", "6KiB"]


@pytest.mark.parametrize("name", KINDS)
def test_random_copies(cli, tmp_path, output, name):
    kind = KINDS[name]
    copies, merged, _ = random_copies(tmp_path, kind, list(KINDS).index(name))
    for flags in [["--chunks", "7,9", "--backend", "cpu"], ["--chunks", "24,20", "--backend", "gpu"], STAGED]:
        report = cli.json("consolidate", *copies, "--output", output, "--overwrite", "--empty", kind.rule, *flags)
        assert (report["work"]["bytes_staged"] > 0) == (flags == STAGED)
        assert report["warnings"] == []
        assert_same_bits(read(output), merged)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if not kind.is_missing(kind.fill)])
def test_one_fill_value_over_older_data_is_refused(cli, tmp_path, output, name):
    kind = KINDS[name]
    copies, merged, has_valid = random_copies(tmp_path, kind, 77)
    cells = np.where(has_valid, merged, 5).astype(kind.dtype)
    cells[tuple(np.argwhere(has_valid & (merged > 0))[-1])] = kind.fill
    copies.append(write_copy(tmp_path / "last.zarr", kind, cells, (2, 40), np.ones(SHAPE, bool)))
    for flags in [[], ["--backend", "gpu"], STAGED]:
        refused = cli("consolidate", *copies, "--output", output, "--empty", kind.rule, *flags, status=1)
        assert "--empty" in refused.stderr
        assert sorted(tmp_path.iterdir()) == copies


@pytest.mark.parametrize(
    "options",
    [{"fill": 0}, {"fill": 3}, {"fill": None, "zarr_format": 2}],
    ids=["zero", "three", "null"],
)
def test_the_rule_named_in_the_refusal_settles_it(cli, tmp_path, output, options):
    fill = options["fill"] or 0
    rows = [[11, 12, 13, -9, fill], [fill, 22, -9, -9, fill]]
    copies = [write(tmp_path / f"{n}.zarr", row, (5,), **options, **MARKED) for n, row in enumerate(rows)]
    refusal = cli("consolidate", *copies, "--output", output, status=1).stderr
    cli("consolidate", *copies, "--output", output, "--empty", re.search(r"--empty (-?\w+)", refusal)[1])
    assert read(output).tolist() == [11, 22, 13, -9, fill]


def test_a_fill_value_over_a_dense_write_is_refused_only_where_that_is_valid(cli, tmp_path, output):
    dense = write(tmp_path / "dense.zarr", [-9, 0, 7], (3,), 0, **MARKED)
    copy = write(tmp_path / "copy.zarr", [0, 0, -8, -8], (4,), 0, **MARKED)
    seven = write(tmp_path / "seven.zarr", [7], (1,), 0, **MARKED)
    assert "--empty" in cli("consolidate", f"{seven}@1", copy, "--output", output, status=1).stderr
    cli("consolidate", f"{dense}@0", copy, "--output", output)
    assert read(output).tolist() == [0, 0, 7, -8]


def test_a_dense_write_overwrites_a_sparse_copy_with_any_value(cli, tmp_path, output):
    copy = write(tmp_path / "copy.zarr", [5, 6, 7, -9], (4,), 0, **MARKED)
    dense = write(tmp_path / "dense.zarr", [0, -8, 0], (1,), 0, dense=False, **MARKED)
    cli("consolidate", copy, f"{dense}@1", "--output", output)
    assert read(output).tolist() == [5, 0, -8, 0]


def test_absent_chunks_that_read_as_valid_are_not_recorded_as_written(cli, tmp_path, output):
    copy = write(tmp_path / "copy.zarr", [0, 0, -9, 4, 5, -9, 0, 0], (2,), 0, dense=False, **MARKED)
    assert cli.json("consolidate", copy, "--output", output)["non_empty_domain"] == [[3, 5]]
    assert_same_bits(read(output), read(copy))


@pytest.mark.parametrize("rule", ["auto", "cf", "fill"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_variables_merge_as_xarray_combines_them(cli, tmp_path, zarr_format, rule):
    cells = np.arange(1.0, 25).reshape(4, 6) / 2
    encoding = {"v": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99, "chunks": (2, 3)}}
    parts = [np.where(cells < 4, cells, NAN), np.where((cells > 3) & (cells < 8), cells + 20, NAN)]
    older, newer = (xr.Dataset({"v": (("y", "x"), part)}) for part in parts)
    for name, part in {"older": older, "newer": newer}.items():
        part.to_zarr(tmp_path / name, zarr_format=zarr_format, encoding=encoding, consolidated=False)
    zarr.create_group(tmp_path / "all", zarr_format=zarr_format)
    cli("consolidate", tmp_path / "older/v", tmp_path / "newer/v", "--output", tmp_path / "all/v", "--empty", rule)
    xr.testing.assert_equal(stores.read_dataset(tmp_path / "all", consolidated=False), newer.fillna(older))
