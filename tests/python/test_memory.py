"""A process stays under --max-mem plus 64 MiB, whatever is large in its input."""

import json
import resource
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import zarr

from buckets import contents
from netcdf_files import add, create
from processes import python
from stores import assert_same_bits, by_path, read, write

MAX_MEM, ALLOWANCE = 8, 64
# A child's peak starts at its parent's, so a small process stands between the tests and the command.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the peak is read as Linux counts it"),
    pytest.mark.filterwarnings("ignore"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def measure(cli, *arguments):
    """The finished process, and its peak in MiB."""
    command = [sys.executable, "-S", "-c", LAUNCHER, cli.path, *map(str, arguments), "--json", "--backend=cpu"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    return done, int(done.stderr.split()[-1]) / 1024


def within_limit(cli, *arguments, may_refuse=False):
    done, peak = measure(cli, *arguments, f"--max-mem={MAX_MEM}MiB")
    assert peak < MAX_MEM + ALLOWANCE
    if may_refuse and done.returncode == 1 and "--max-mem" in done.stderr:
        return None
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_gridded_time_that_is_restated(cli, tmp_path, output):
    cells = np.arange(1_200_000, dtype="i4").reshape(4, 500, 600) % 1440
    for day in range(2):
        options = {"dimension_names": ["time", "y", "x"], "attributes": {"units": f"minutes since 1990-07-{10 + day}"}}
        write(tmp_path / f"in-{day}", cells, (1, 250, 300), -1, name="overpass", compressors=None, **options)
    within_limit(cli, "concat", tmp_path / "in-*", "--dim", "time", "--output", output)
    assert_same_bits(read(output / "overpass"), np.concatenate([cells, cells + 1440]))


def test_a_long_coordinate_that_is_searched(cli, path, output):
    distances = np.arange(7_000_000)[::-1] / 4
    write(path, distances, (1 << 16,), name="distance", dimension_names=["distance"], compressors=None)
    within_limit(cli, "rechunk", path, output, "--sel", "distance=1000..1001")
    assert read(output / "distance").tolist() == [1001, 1000.75, 1000.5, 1000.25, 1000]


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_variable_of_characters(cli, path, output, file_format):
    letters = np.resize(np.frombuffer(b"the quick brown fox", "S1"), (220_000, 256))
    with create(path, file_format, report=len(letters), letter=256) as file:
        add(file, "remark", ["report", "letter"], letters)
    within_limit(cli, "rechunk", path, output)
    assert read(output / "remark").tobytes() == letters.tobytes()


def test_a_deflated_entry_of_a_zip_file(cli, path, tmp_path, output):
    cells = np.zeros((80, 1 << 20), "u1")
    cells[:, -1] = np.arange(1, 81)
    store = write(tmp_path / "in.zarr", cells, (1, 1 << 19), 255, shards=cells.shape, compressors=None)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for key, data in contents(store).items():
            file.writestr(key, data)
    within_limit(cli, "rechunk", path, output, "--isel", "1=-1")
    assert_same_bits(read(output), cells[:, -1:])


def test_many_records_of_netcdf3(cli, path):
    with create(path, "NETCDF3_64BIT_OFFSET", record=None) as file:
        for name in "ab":
            add(file, name, ["record"], (np.arange(600_000) % 100).astype("i2"))
    assert within_limit(cli, "diff", path, path, "--array", "b")["same"]


def test_many_chunks_of_hdf5_fit_or_are_refused(cli, path):
    at_once = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("v", (500_000,), "u1", chunks=(1,), maxshape=(None,), dcpl=at_once)[-1] = 1
    report = within_limit(cli, "diff", path, path, "--isel", "0=-5:", may_refuse=True)
    assert report is None or report["same"]


def test_a_profile_with_statistics_takes_little_for_each_step(cli, path):
    """A count and two extremes are 24 bytes."""
    steps = 500_000
    zarr.create_array(path, data=np.arange(steps, dtype="f4"), chunks=(10_000,), fill_value=np.nan, compressors=None)
    _, plain = measure(cli, "scan", path, "--stats")
    done, peak = measure(cli, "scan", path, "--stats", "--by", "0")
    assert by_path(json.loads(done.stdout))[""]["profile"]["max"] == list(range(steps))
    assert (peak - plain) * 2**20 / steps < 96


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_inputs_share_what_they_have_in_common(cli, tmp_path, file_format):
    names = [f"v{number}" for number in range(20)]
    first_day = np.float64(1234.5)
    with create(tmp_path / "model", file_format, time=1, x=4) as file:
        add(file, "time", ["time"], [first_day], units="days since 2020-01-01")
        for name in names:
            add(file, name, ["time", "x"], np.ones((1, 4), "f4"), units="K", long_name=f"The variable {name}")
    model = (tmp_path / "model").read_bytes()
    stored_as = "<f8" if file_format == "NETCDF4" else ">f8"
    old_time = np.array(first_day, stored_as).tobytes()
    for number in range(2000):
        new_time = np.array(first_day + number, stored_as).tobytes()
        (tmp_path / f"{number:04}.nc").write_bytes(model.replace(old_time, new_time))

    _, half = measure(cli, "scan", tmp_path / "0*.nc", "--threads=2")
    done, whole = measure(cli, "scan", tmp_path / "*.nc", "--threads=2")
    assert by_path(json.loads(done.stdout))["v19"]["shape"] == [2000, 4]
    kibibytes_for_each = (whole - half) * 1024 / 1000
    assert kibibytes_for_each < 20


def write_steps(path, times, cells, chunks):
    seconds = {"units": "seconds since 2020-01-01"}
    write(path, times, (1 << 16,), -1, name="time", dimension_names=["time"], attributes=seconds, compressors=None)
    return write(path, cells, chunks, name="v", dimension_names=["time", "y", "x"][: cells.ndim])


@pytest.mark.parametrize("verb", ["append", "concat"])
def test_maps_that_join_series(cli, path, tmp_path, output, verb):
    """A tile of either kind alone is small, but a box around both is 256 MiB."""
    write_steps(path, np.arange(2), np.ones((2, 512, 512), "f4"), (256, 32, 32))
    maps = write_steps(tmp_path / "maps", np.arange(2, 22), np.full((20, 512, 512), 2, "f4"), (1, 512, 512))
    within_limit(cli, verb, path, maps, *(["--output", output] if verb == "concat" else []))
    result = zarr.open_array((output if verb == "concat" else path) / "v")
    assert result[:, 511, 511].tolist() == [1] * 2 + [2] * 20


@pytest.mark.parametrize("spacing", ["even", "uneven"])
def test_one_step_after_a_long_coordinate(cli, path, tmp_path, spacing):
    count = 1_200_000
    times = 3 * np.arange(count) + (np.arange(count) ** 2 % 7 % 2 if spacing == "uneven" else 0)
    write_steps(path, times, np.ones(count, "f4"), (1 << 16,))
    new = write_steps(tmp_path / "new", np.array([3 * count]), np.ones(1, "f4"), (1,))
    report = within_limit(cli, "append", path, new, may_refuse=spacing == "uneven")
    assert report is None or report["length"] == count + 1


def limit_addresses():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def test_a_grid_that_is_far_too_fine_is_refused(cli, tmp_path, output):
    inputs = [write_steps(tmp_path / str(time), np.array([time]), np.ones(1, "f4"), (1,)) for time in [0, 10**8]]
    request = ["concat", *inputs, "--step", "1s", "--output", output, "--backend", "cpu", "--threads", "2"]
    assert "limit" in cli(*request, status=1, preexec_fn=limit_addresses).stderr


def test_a_profile_that_the_process_has_no_memory_for_is_refused(cli, path):
    zarr.create_array(path, shape=(1 << 26,), chunks=(1 << 12,), dtype="f4", fill_value=np.nan)
    request = ["scan", path, "--by", "0", "--mean", "--backend", "cpu", "--threads", "2"]
    assert "memory" in cli(*request, status=1, preexec_fn=limit_addresses).stderr


def test_too_many_patches_are_refused_before_any_is_counted(path):
    write(path, np.ones((8200, 8200), "u1"), (4100, 4100), 0)
    code = """
        import sys, chunkscan
        try:
            chunkscan.open(sys.argv[1], backend="cpu").patches((1, 1))
        except ValueError as error:
            peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
            print("limit" in str(error), int(peak.split()[1]) < 256 << 10)
    """
    assert python(code, path, preexec_fn=limit_addresses) == "True True"
