"""A cut or damaged file gets an error that names it: never a wrong answer, a crash, a hang or a huge allocation."""

import json
import random
import re
import resource
import subprocess
import zipfile
from functools import partial

import h5py
import netCDF4
import numpy as np
import pytest

import chunkscan
from buckets import contents
from stores import write

ADDRESS_SPACE = 1 << 30
MUTATIONS = 60
CELLS = np.arange(1, 49, dtype="i2").reshape(6, 8)


def hdf5(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        for name, maxshape in {"fixed": None, "extensible": (None, 8), "btree": (None, None)}.items():
            file.create_dataset(name, data=CELLS, chunks=(2, 4), maxshape=maxshape, compression="gzip", shuffle=True)
        file["g/plain"], file["link"], file["text"] = CELLS, h5py.SoftLink("/g/plain"), ["a", "bc"]
        file["fixed"].attrs.update({f"a{number}": [number] for number in range(10)} | {"units": "K"})


def netcdf(path, file_format):
    with netCDF4.Dataset(path, "w", format=file_format) as file:
        file.title = "small"
        file.createDimension("time", None)
        file.createDimension("x", 8)
        file.createVariable("x", "f4", ["x"])[:] = CELLS[0]
        for name in "uv":
            file.createVariable(name, "i2", ["time", "x"], fill_value=-1, zlib=True)[:] = CELLS


def zipped(path, method):
    with zipfile.ZipFile(path, "w", method) as file:
        for key, data in sorted(contents(write(path.with_suffix(".zarr"), CELLS, (3, 4), 0)).items()):
            file.writestr(zipfile.ZipInfo(key), data, method)


WRITERS = {
    "earliest.h5": partial(hdf5, libver="earliest"),
    "latest.h5": partial(hdf5, libver="latest"),
    "netcdf4.nc": partial(netcdf, file_format="NETCDF4"),
    "cdf1.nc": partial(netcdf, file_format="NETCDF3_CLASSIC"),
    "cdf5.nc": partial(netcdf, file_format="NETCDF3_64BIT_DATA"),
    "stored.zip": partial(zipped, method=zipfile.ZIP_STORED),
    "deflated.zip": partial(zipped, method=zipfile.ZIP_DEFLATED),
}
every_file = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture
def path(tmp_path, name):
    WRITERS[name](tmp_path / name)
    return tmp_path / name


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))


def confined_scan(cli, path):
    command = [cli.path, "scan", path, "--stats", "--json", "--backend", "cpu", "--threads", "1"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, preexec_fn=limit_memory, check=False)


def answers(done):
    arrays = json.loads(done.stdout or "{}").get("arrays", [])
    return {it["path"]: (it["shape"], it["valid"], it["min"], it["max"]) for it in arrays}


def summary(cells):
    valid = np.ma.masked_where(np.isnan(cells), cells).compressed().tolist()
    return list(cells.shape), len(valid), min(valid, default=None), max(valid, default=None)


def answers_of_its_library(path, names):
    try:
        with h5py.File(path) if path.suffix == ".h5" else netCDF4.Dataset(path) as file:
            return {name: summary(file[name][...]) for name in names}
    except (OSError, LookupError, RuntimeError):
        return None


def is_right(cli, path, done, intact):
    """Damage under no checksum makes another sound file, which must then read as it does in h5py or netCDF4."""
    found = answers(done)
    if done.returncode == 0 and len(found) != len(intact):
        return False
    changed = {name: answer for name, answer in found.items() if answer != intact.get(name)}
    if not changed:
        return True
    if path.suffix == ".zip":
        # A chunk whose name is damaged reads as absent, which only verify can tell.
        keys = contents(path.with_suffix(".zarr"))
        is_renamed = any(path.read_bytes().count(key.encode()) < 2 for key in keys)
        return is_renamed and cli("verify", path, status=(0, 1)).returncode == 1
    return changed == answers_of_its_library(path, changed)


def misbehaviour(cli, path, intact):
    try:
        done = confined_scan(cli, path)
    except subprocess.TimeoutExpired:
        return "it hangs"
    is_clean = done.returncode in (0, 1) and not re.search("panicked|memory allocation", done.stderr)
    # A fault of the Zarr store within an intact archive is named by its key, as in a folder.
    is_inside = path.suffix == ".zip" and " zip " not in done.stderr
    is_named = done.returncode == 0 or is_inside or path.name in done.stderr
    if not (is_clean and is_named):
        return done.stderr[:300]
    return None if is_right(cli, path, done, intact) else f"it answers {answers(done)}"


@every_file
def test_an_intact_file_is_read_within_the_limits(cli, path):
    done = confined_scan(cli, path)
    assert done.returncode == 0, done.stderr
    assert max(array["valid"] for array in json.loads(done.stdout)["arrays"]) == CELLS.size


@every_file
def test_a_cut_file_is_an_error(cli, path):
    whole = path.read_bytes()
    for length in [0, 3, 8, 20, *range(48, len(whole), len(whole) // 10), len(whole) - 1]:
        path.write_bytes(whole[:length])
        done = cli("scan", path, "--json", status=1)
        assert path.name in done.stderr, length
        assert not any(array["empty"] for array in json.loads(done.stdout or "{}").get("arrays", [])), length
    with pytest.raises(chunkscan.DamageError, match=path.name):
        chunkscan.scan(path)


@every_file
def test_a_cut_file_is_not_converted(cli, path, tmp_path):
    path.write_bytes(path.read_bytes()[:-5])
    cli("rechunk", path, tmp_path / "out", status=1)
    assert not (tmp_path / "out").exists()


@every_file
def test_mutations(cli, path):
    whole, chance, failures = path.read_bytes(), random.Random(path.name), {}
    intact = answers(confined_scan(cli, path))
    assert intact == {name: summary(CELLS[0] if name == "x" else CELLS) for name in intact} != {}
    # Most of an HDF5 file is room to grow, so the changes go near bytes that are in use.
    used = [offset for offset in range(8, len(whole) - 8) if whole[offset] not in (0, 255)]
    for _ in range(MUTATIONS):
        offset = chance.choice(used) + chance.randint(-3, 3)
        patch = chance.choice([chance.randbytes(1), chance.randbytes(4), b"\0", b"\x7f", b"\xff" * 4, b"\xff" * 8])
        path.write_bytes((whole[:offset] + patch + whole[offset + len(patch) :])[: len(whole)])
        if (failure := misbehaviour(cli, path, intact)) is not None:
            failures[offset, patch.hex()] = failure
    assert not failures, "\n".join(map(str, failures.items()))


@pytest.mark.parametrize(
    ("name", "signature", "variable"),
    [("earliest.h5", b"TREE\1", "fixed")]
    + [("latest.h5", signature, "fixed") for signature in [b"FAHD", b"FADB"]]
    + [("latest.h5", signature, "extensible") for signature in [b"EAHD", b"EAIB", b"EADB"]]
    + [("latest.h5", signature, "btree") for signature in [b"BTHD\0\x0b", b"BTLF\0\x0b"]],
)
@pytest.mark.parametrize("damage", [b"\0", b"\xff"])
def test_a_damaged_index_fails_its_variable(cli, path, signature, variable, damage):
    data = bytearray(path.read_bytes())
    start = data.index(signature) + 6
    data[start : start + 24] = damage * 24
    path.write_bytes(data)
    report = cli.json("scan", path, status=1)
    [error] = report["errors"]
    assert error["path"] == variable and path.name in error["reason"]
    assert report["arrays"] and not any(array["empty"] for array in report["arrays"])


@pytest.mark.parametrize("name", ["cdf1.nc"])
def test_more_records_than_the_file_holds(cli, path):
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\x7f\xff\xff\xff" + data[8:])
    done = confined_scan(cli, path)
    assert done.returncode == 1 and path.name in done.stderr
