"""In a bucket, a lease keeps a second writer out, and each write is conditional on what was read."""

import json
import subprocess

import pytest

import servers
from buckets import LEASE, contents, is_lease, reads
from servers import answer, beforehand
from stores import NAN, written_once
from trees import assert_tree_holds, series, write_tree

pytestmark = pytest.mark.filterwarnings("ignore")

OLD = {"time": [1, 2, 3, 4, 5], "v": [10, 20, 30, 40, NAN]}
GROWN = {"time": range(1, 10), "v": [10, 20, 30, 40, NAN, 60, 70, 80, 90]}
# Longer than a test may take, so one that passes has not waited for it.
FOR_LONG = 60_000


@written_once
def write_groups(path):
    write_tree(path, {f"{group}/{name}": OLD[name] for group in "ab" for name in OLD}, consolidated=True)


@written_once
def write_days(path):
    write_tree(path, series("", 6, 7, 8, 9))


@pytest.fixture
def root(bucket):
    return write_groups(bucket.folder / "in.zarr")


@pytest.fixture
def append(bucket, root, tmp_path):
    return ["append", bucket.url("in.zarr/a"), write_days(tmp_path / "new.zarr")]


def writes(key):
    return lambda request: request.method == "PUT" and request.path.endswith(f"in.zarr/{key}")


def plant(root, **claim):
    (root / LEASE).write_text(json.dumps({"holder": 1, "renewals": 0, "lapses_after_seconds": 0} | claim))


def test_a_holder_keeps_out_every_other_writer(bucket, root, append):
    others = [append, ["prune", bucket.url()], ["prune", bucket.url("in.zarr/b")], ["prune", bucket.url("")]]
    done = []
    try_others = beforehand(lambda: done.extend(bucket.run(*other, status=(0, 1)) for other in others))
    bucket.proxy.inject(try_others, writes("a/v/c/1"), times=1)
    bucket.run(*append)
    assert [(each.returncode, "another run" in each.stderr) for each in done] == [(1, True)] * len(others)
    assert_tree_holds(root / "a", GROWN)
    assert not list(root.rglob(".chunkscan-*"))


def test_a_holder_on_another_machine_is_known_by_its_renewals(bucket, root, append):
    renewals = iter(range(1, 1000))
    plant(root, lapses_after_seconds=FOR_LONG)
    renew = beforehand(lambda: plant(root, renewals=next(renewals), lapses_after_seconds=FOR_LONG))
    bucket.proxy.inject(renew, reads(LEASE))
    assert "another run" in bucket.run(*append, status=1).stderr
    assert {request.method for request in bucket.proxy.log} == {"GET"}


@pytest.mark.parametrize("seconds", [0, 1])
def test_the_lease_of_a_dead_holder_lapses(bucket, root, append, seconds):
    plant(root, lapses_after_seconds=seconds)
    bucket.run(*append)
    assert_tree_holds(root / "a", GROWN)
    assert not (root / LEASE).exists()


def test_a_holder_that_was_killed_on_this_machine_is_not_waited_for(cli, bucket, root, append, tmp_path):
    environment = servers.client_environment(bucket.proxy.url, TMPDIR=str(tmp_path))
    bucket.proxy.inject(bucket.proxy.stall, writes("a/time/zarr.json"), times=1)
    with subprocess.Popen([cli.path, *map(str, append), "--endpoint", bucket.proxy.url], env=environment) as holder:
        assert bucket.proxy.has_stalled.wait(120)
        holder.kill()
    plant(root, **json.loads((root / LEASE).read_text()) | {"lapses_after_seconds": FOR_LONG})
    bucket.run(*append, TMPDIR=str(tmp_path))
    assert_tree_holds(root / "a", GROWN)
    assert not list(tmp_path.glob("chunkscan-lease-*"))


@pytest.mark.parametrize("has_lapsed_one", [False, True])
def test_of_two_that_reach_for_the_lease_one_gets_it(bucket, root, append, has_lapsed_one):
    if has_lapsed_one:
        plant(root)
    bucket.proxy.inject(beforehand(lambda: plant(root, holder=2)), writes(LEASE), times=1)
    assert "another run" in bucket.run(*append, status=1).stderr
    assert json.loads((root / LEASE).read_text())["holder"] == 2
    assert not bucket.changes()


@pytest.mark.parametrize("key", ["a/v/c/1", "a/v/c/2", "a/v/zarr.json", "a/time/zarr.json", "zarr.json"])
def test_what_another_program_writes_at_the_last_moment_is_left_alone(bucket, root, append, key):
    theirs = (root / key).read_bytes() + b" " if key.endswith(".json") else b"theirs"
    bucket.proxy.inject(beforehand(lambda: (root / key).write_bytes(theirs)), writes(key), times=1)
    assert "another writer" in bucket.run(*append, status=1).stderr
    assert (root / key).read_bytes() == theirs
    assert not (root / LEASE).exists()


@pytest.mark.parametrize("key", [LEASE, "a/v/c/1", "a/v/c/2", "a/time/zarr.json"])
def test_a_write_whose_answer_was_lost_is_not_taken_for_another_writers(bucket, root, append, key):
    def lose_the_answer(request, serve):
        serve(request)
        return servers.Response(503)

    bucket.proxy.inject(lose_the_answer, writes(key), times=1)
    bucket.run(*append, CHUNKSCAN_RETRY_SECONDS=None)
    assert_tree_holds(root / "a", GROWN)


def test_a_service_without_conditional_writes_is_refused_with_advice(bucket, root, append):
    def is_conditional(request):
        return request.method == "PUT" and not {"if-match", "if-none-match"}.isdisjoint(request.headers)

    before = contents(root)
    bucket.proxy.inject(answer(501), is_conditional)
    assert "AWS_CONDITIONAL_PUT" in bucket.run(*append, status=1).stderr
    assert contents(root) == before


def test_conditional_writes_can_be_turned_off(bucket, root, append):
    for request in [append, ["prune", bucket.url()]]:
        bucket.run(*request, AWS_CONDITIONAL_PUT="disabled")
        puts = [sent for sent in bucket.proxy.log if sent.method == "PUT"]
        assert puts and all({"if-match", "if-none-match"}.isdisjoint(sent.headers) for sent in puts)
    assert_tree_holds(root / "a", GROWN)
    assert not (root / "b/v/c/1").exists()
    assert not list(root.rglob(".chunkscan-*"))


def test_a_login_that_may_not_delete_leaves_a_lease_that_has_lapsed(bucket, root, append):
    bucket.proxy.inject(answer(403), lambda request: request.method in ("DELETE", "POST"))
    bucket.run(*append)
    assert json.loads((root / LEASE).read_text())["lapses_after_seconds"] == 0
    assert bucket.json(*append)["kept"] == 4
    assert_tree_holds(root / "a", GROWN)


def test_a_login_that_sees_only_its_own_group_locks_that(bucket, root, append):
    def is_outside(request):
        return "in.zarr/a/" not in request.path + request.query.get("prefix", "") + request.body.decode("latin-1")

    bucket.proxy.inject(answer(403), is_outside)
    bucket.run(*append)
    assert_tree_holds(root / "a", GROWN)


def test_a_login_that_may_not_write_in_the_outermost_group_is_refused(bucket, root, append):
    bucket.proxy.inject(answer(403), writes(LEASE))
    assert "cannot lock" in bucket.run(*append, status=1).stderr
    assert not bucket.changes()


def test_a_dry_run_takes_no_lease(bucket, root, append):
    for request in [append, ["prune", bucket.url()]]:
        bucket.run(*request, "--dry-run")
        assert not any(map(is_lease, bucket.proxy.log))


def test_the_report_counts_the_requests_of_the_lease(bucket, append):
    assert bucket.json(*append)["work"]["requests"] == len(bucket.proxy.log)
