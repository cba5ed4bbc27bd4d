"""With `--resume`, a stopped `rechunk` or `concat` goes on from what it had finished."""

import os
import shutil
import signal
from dataclasses import replace

import h5py
import icechunk
import numpy as np
import pytest

import chunkscan
import servers
from buckets import LEASE, contents, is_delete, is_put
from cubes import days, save, write_cube
from processes import interrupt, python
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
    assert snapshot(output) == before | {LEASE: b""}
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


@pytest.mark.parametrize("key", ["notes.txt", "2023/notes.txt", "c/15", "c/01", "c/0.bak", "other/zarr.json"])
def test_a_key_that_the_stopped_run_could_not_have_written_is_never_cleared(bucket, failed, key):
    output = bucket.folder / "out.zarr"
    (output / key).parent.mkdir(exist_ok=True)
    (output / key).write_text("mine")
    before, request = contents(output), ["32768" if word == "4096" else word for word in failed]
    for flags in [[], ["--resume"], ["--dry-run"]]:
        assert key in bucket.run(*request, *flags, status=1).stderr
        assert contents(output) == before


@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_a_finished_store_with_a_leftover_record_is_neither_cleared_nor_copied_with_it(bucket, tmp_path, layout):
    request = ["rechunk", write_cube(tmp_path / "cube.zarr", days(1, 2), layout), bucket.url("out.zarr")]
    bucket.proxy.inject(servers.answer(403), is_delete, times=1)
    bucket.run(*request, "--resume", status=(0, 1))
    bucket.run("append", bucket.url("out.zarr"), save(tmp_path / "days", days(3)))
    before = contents(bucket.folder / "out.zarr")
    assert RECORD in before
    for flags in [[], ["--resume"], ["--resume", "--chunks", "time=1"]]:
        assert "already exists" in bucket.run(*request, *flags, status=1).stderr
        assert contents(bucket.folder / "out.zarr") == before
    bucket.run("rechunk", bucket.url("out.zarr"), bucket.url("copy.zarr"))
    assert contents(bucket.folder / "copy.zarr").keys() == before.keys() - {RECORD}


def test_a_run_that_failed_among_its_metadata_is_finished_by_the_next(bucket, tmp_path):
    cube = write_cube(tmp_path / "cube.zarr", days(1, 2))
    request = ["rechunk", cube, bucket.url("out.zarr"), "--resume"]
    bucket.proxy.inject(servers.answer(403), lambda sent: is_put(sent) and "out.zarr/zarr.json" in sent.path, times=1)
    bucket.run(*request, status=1)
    bucket.run(*request)
    assert contents(bucket.folder / "out.zarr").keys() == contents(cube).keys()


def test_a_run_does_not_clear_the_work_of_one_that_is_still_going(bucket, source):
    request, second = ["rechunk", source, bucket.url("out.zarr"), "--chunks", "4096"], []
    overtake = servers.beforehand(lambda: second.append(bucket.run(*request, status=(0, 1))))
    bucket.proxy.inject(overtake, lambda sent: is_put(sent) and sent.path.endswith("/c/14"), times=1)
    bucket.run(*request, "--resume")
    assert "another run" in second[0].stderr
    assert_same_bits(read(bucket.folder / "out.zarr"), read(source))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_takes_over_a_prefix_after_its_parent_did(bucket, failed, source):
    shutil.copytree(bucket.folder / "out.zarr", bucket.folder / "second.zarr")
    code = """
        import os, signal, sys, chunkscan
        source, endpoint, first, second = sys.argv[1:]
        chunkscan.rechunk(source, first, chunks=(32768,), endpoint=endpoint)
        if os.fork() == 0:
            signal.alarm(60)
            chunkscan.rechunk(source, second, chunks=(32768,), endpoint=endpoint)
            os._exit(0)
        print(os.wait()[1])
    """
    urls = bucket.url("out.zarr"), bucket.url("second.zarr")
    assert python(code, source, bucket.proxy.url, *urls, env=servers.client_environment(bucket.proxy.url)) == "0"
    assert_same_bits(read(bucket.folder / "second.zarr"), read(source))


def rewrite_keeping_its_time(file, data):
    """As `cp -p` does. Only the ctime tells, so that must have moved on."""
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(data)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_input_that_kept_its_size_and_time_is_known_to_have_changed(cli, stops, source, output):
    request = ["rechunk", source, output, "--chunks", "1024", "--resume"]
    assert stops.kill(10, *request)
    rewrite_keeping_its_time(source / "c/0", np.ones(512).tobytes())
    [warning] = cli.json(*request)["warnings"]
    assert "started again" in warning
    assert_same_bits(read(output), read(source))


def test_an_input_that_changes_while_it_is_read_is_not_published(stops, source, output):
    with stops.pause(10, "rechunk", source, output, "--chunks", "1024", "--resume", status=1):
        rewrite_keeping_its_time(source / "c/0", np.ones(512).tobytes())
    assert not output.exists()


def without_headers(*names):
    def fault(request, serve):
        response = serve(request)
        return replace(response, headers={name: value for name, value in response.headers.items() if name not in names})

    return fault


def publish_file(site, value, seconds):
    with h5py.File(site.folder / "in.h5", "w") as file:
        file["v"] = np.full(200, value)
    os.utime(site.folder / "in.h5", (seconds, seconds))
    return f"{site.server.url}/in.h5"


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_file_without_an_etag_is_known_by_last_modified(stops, site, output, is_changed):
    site.server.inject(without_headers("etag"), lambda _: True)
    request = ["rechunk", publish_file(site, 1.0, 1000), output, "--chunks", "10", "--resume"]
    assert stops.kill(10, *request, env=servers.client_environment(site.server.url))
    if is_changed:
        publish_file(site, 2.0, 2000)
    assert sum("started again" in warning for warning in site.json(*request)["warnings"]) == is_changed
    assert set(read(output / "v")) == {1.0 + is_changed}


def test_a_file_with_neither_is_refused(site, output):
    site.server.inject(without_headers("etag", "last-modified"), lambda _: True)
    assert "no versions" in site.run("rechunk", publish_file(site, 1.0, 1000), output, "--resume", status=1).stderr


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
