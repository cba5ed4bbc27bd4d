"""With `--resume`, a stopped `rechunk` or `concat` goes on from what it had finished."""

import os
import shutil
import signal

import icechunk
import numpy as np
import pytest

import chunkscan
import servers
from buckets import contents
from cubes import days, save, write_cube
from processes import interrupt
from stores import TEMPORARY, assert_same_bits, read, repeated, snapshot, write

pytestmark = pytest.mark.filterwarnings("ignore")

RECORD = ".chunkscan-resume"
COUNT = 120
LAYOUTS = {"chunks": ["--chunks", "1024"], "shards": ["--chunks", "256", "--shards", "1024"], "copy": []}


@pytest.fixture
def source(tmp_path):
    repeated(tmp_path / "in.zarr", np.random.default_rng(3).random(512), COUNT, chunks=(512,), compressors=None)
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "outputs/out.zarr"


def kept(output):
    """The finished objects of an unfinished output, and their inodes, which a second write would change."""
    found = {}
    for folder in output.parent.glob(f"{TEMPORARY}/new"):
        files = (file for file in folder.rglob("[0-9]*") if file.is_file())
        found |= {file.relative_to(folder): file.stat().st_ino for file in files}
    return found


def stop(cli, request, output, with_signal=signal.SIGKILL, count=10):
    status = interrupt(cli, [*request, "--resume"], lambda: len(kept(output)) >= count, with_signal)
    assert status == (130 if with_signal == signal.SIGINT else -with_signal)
    assert not output.exists()
    return kept(output)


def in_one_go(cli, request, output):
    other = output.parent.with_name("whole.zarr")
    report = cli.json(*[other if word == output else word for word in request])
    return report, contents(other)


def assert_goes_on(cli, request, output, finished):
    whole, expected = in_one_go(cli, request, output)
    report = cli.json(*request, "--resume")
    assert (report["arrays"], report["warnings"]) == (whole["arrays"], [])
    assert report["work"]["bytes_written"] < whole["work"]["bytes_written"]
    assert {key: (output / key).stat().st_ino for key in finished} == finished
    assert contents(output) == expected
    assert os.listdir(output.parent) == [output.name]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("with_signal", ["SIGINT", "SIGKILL"])
def test_a_stopped_rechunk_goes_on(cli, source, output, layout, with_signal):
    request = ["rechunk", source, output, *LAYOUTS[layout]]
    first = stop(cli, request, output, signal.Signals[with_signal])
    second = stop(cli, request, output, signal.Signals[with_signal], len(first) + 1)
    assert first.items() < second.items()
    assert_goes_on(cli, request, output, second)


@pytest.mark.parametrize("kind", ["netcdf", "v2"])
def test_a_killed_concat_goes_on(cli, tmp_path, output, kind):
    halves = [days(*range(1, 30)), days(*range(30, 60))]
    if kind == "netcdf":
        inputs = [save(tmp_path / "days", *halves)]
    else:
        inputs = [write_cube(tmp_path / f"{number}.zarr", half, kind) for number, half in enumerate(halves)]
    request = ["concat", *inputs, "--output", output, "--chunks", "time=1"]
    assert_goes_on(cli, request, output, stop(cli, request, output))


@pytest.mark.parametrize("change", ["chunk", "chunks", "selection"])
def test_a_change_warns_and_starts_again(cli, source, output, change):
    request = ["rechunk", source, output, "--chunks", "1024"]
    stop(cli, [*request, "--isel", "0=0:60000"], output)
    if change == "chunk":
        (source / "c/0").write_bytes(np.ones(512).tobytes())
    if change == "chunks":
        request[-1] = "2048"
    request += ["--isel", "0=1:60001" if change == "selection" else "0=0:60000"]
    [warning] = cli.json(*request, "--resume")["warnings"]
    assert "started again" in warning
    assert contents(output) == in_one_go(cli, request, output)[1]


def test_kept_work_survives_a_dry_run_and_a_refusal(cli, source, output):
    request = ["rechunk", source, output, "--chunks", "1024"]
    finished = stop(cli, request, output)
    before = snapshot(output.parent)
    for flags in [[], ["--resume"]]:
        cli(*request, *flags, "--dry-run")
        cli(*request, *flags, "--array", "absent", status=1)
        output.mkdir()
        cli(*request, *flags, status=1)
        output.rmdir()
        assert snapshot(output.parent) == before
    assert_goes_on(cli, request, output, finished)


def test_a_run_without_it_clears_the_kept_work(cli, source, output):
    request = ["rechunk", source, output, "--chunks", "1024"]
    stop(cli, request, output)
    whole, expected = in_one_go(cli, request, output)
    assert cli.json(*request)["work"]["bytes_written"] == whole["work"]["bytes_written"]
    assert (contents(output), os.listdir(output.parent)) == (expected, [output.name])


def test_an_old_output_stays_until_the_resumed_one_is_whole(cli, source, output):
    request = ["rechunk", source, output, "--chunks", "1024", "--overwrite"]
    before = snapshot(write(output, [1.0], (1,)))
    interrupt(cli, [*request, "--resume"], lambda: len(kept(output)) >= 10, signal.SIGKILL)
    assert snapshot(output) == before
    assert_goes_on(cli, request, output, kept(output))


def test_two_runs_do_not_share_the_kept_work(cli, source, output):
    request = ["rechunk", source, output, "--chunks", "1024", "--resume"]
    assert interrupt(cli, request, lambda: kept(output) and cli(*request, status=1), signal.SIGCONT) == 0
    assert_same_bits(read(output), read(source))


@pytest.fixture
def failed(bucket, source):
    """A request whose first run has left a part of its output in the bucket."""
    request = ["rechunk", source, bucket.url("out.zarr"), "--chunks", "4096", "--threads", "1"]
    bucket.proxy.inject(servers.answer(403), lambda sent: sent.method == "PUT" and sent.path.endswith("/c/14"), times=1)
    bucket.run(*request, "--resume", status=1)
    left = contents(bucket.folder / "out.zarr")
    assert RECORD in left
    assert "zarr.json" not in left
    assert len(left) > 1
    return request


def assert_is_whole(cli, bucket, request, output):
    local = [output if word == bucket.url("out.zarr") else word for word in request]
    assert contents(bucket.folder / "out.zarr") == in_one_go(cli, local, output)[1]


def test_a_run_into_a_bucket_goes_on(cli, bucket, failed, output):
    finished = set(contents(bucket.folder / "out.zarr")) - {RECORD}
    for flags in [["--dry-run"], ["--dry-run", "--resume"]]:
        bucket.run(*failed, *flags)
        assert bucket.changes() == []
    assert bucket.json(*failed, "--resume")["warnings"] == []
    assert finished.isdisjoint(request.path.partition("out.zarr/")[2] for request in bucket.changes())
    assert_is_whole(cli, bucket, failed, output)


@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_another_run_clears_the_kept_work_in_a_bucket(cli, bucket, failed, output, flags):
    request = ["32768" if word == "4096" else word for word in failed]
    assert len(bucket.json(*request, *flags)["warnings"]) == len(flags)
    assert_is_whole(cli, bucket, request, output)


def test_a_prefix_without_a_record_is_never_taken_over(bucket, source):
    taken = shutil.copytree(source, bucket.folder / "out.zarr")
    bucket.run("rechunk", source, bucket.url("out.zarr"), "--resume", status=1)
    assert contents(taken) == contents(source)


def test_a_cluster_goes_on_from_a_killed_run(cli, client, source, output):
    request = ["rechunk", source, output, "--chunks", "1024"]
    finished = stop(cli, request, output)
    whole, expected = in_one_go(cli, request, output)
    report = chunkscan.rechunk(source, output, chunks=(1024,), resume=True, client=client).to_dict()
    assert (report["arrays"], report["warnings"]) == (whole["arrays"], [])
    assert {key: (output / key).stat().st_ino for key in finished} == finished
    assert (contents(output), os.listdir(output.parent)) == (expected, [output.name])


def test_a_cluster_keeps_its_work_when_it_fails(client, source, output):
    (source / f"c/{COUNT - 1}").write_bytes(b"damaged")
    with pytest.raises(chunkscan.DamageError):
        chunkscan.rechunk(source, output, chunks=(1024,), resume=True, client=client)
    assert kept(output)
    assert not output.exists()


def test_an_input_that_cannot_be_listed_is_refused(cli, source, output):
    with servers.Server(servers.static_files(source.parent)) as site:
        environment = servers.client_environment(site.url)
        done = cli("rechunk", f"{site.url}/in.zarr", output, "--resume", status=1, env=environment)
    assert "cannot be listed" in done.stderr
    assert not output.exists()


def test_icechunk_cannot_resume(source):
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    with pytest.raises((NotImplementedError, ValueError), match="cannot be resumed"):
        chunkscan.rechunk(source, session.store, resume=True)
    assert not session.has_uncommitted_changes
