"""An Icechunk repository whose folder cannot be told takes no part in a write, since an output might overlap it."""

import icechunk
import pytest

import chunkscan
from chunkscan import _layers
from stores import assert_same_bits, patches, read, snapshot, write

pytestmark = pytest.mark.filterwarnings("ignore")

UNPLACED = f"cannot tell where this repository of Icechunk {icechunk.__version__} lies"

WRITES = {
    "rechunk": chunkscan.rechunk,
    "concat": lambda source, output: chunkscan.concat([source, source], output, dim="t"),
    "consolidate": lambda source, output: chunkscan.consolidate([source], output),
}
WRITES_OF_A_FILE = {
    "export": lambda source, output: chunkscan.export(source, output.with_suffix(".b2nd")),
    "map": lambda source, output: chunkscan.scan(source, map=output.with_suffix(".png")),
}


def session_in(storage):
    return icechunk.Repository.create(storage).writable_session("main")


def filled(store):
    write(store, patches(), dimension_names=["t", "y", "x"])
    return store


@pytest.fixture
def session(tmp_path):
    return session_in(icechunk.local_filesystem_storage(str(tmp_path / "repository")))


@pytest.fixture
def other_version(monkeypatch):
    """As if Icechunk had renamed what comes before the folder in a serialised session."""
    monkeypatch.setattr(_layers, "_ICECHUNK_FOLDER_FOLLOWS", b"another_provider\xa4path")


def assert_refused(folder, write_output):
    before = snapshot(folder)
    with pytest.raises(ValueError, match=UNPLACED):
        write_output()
    assert snapshot(folder) == before


def test_the_installed_version_is_placed(session, tmp_path):
    chunkscan.rechunk(filled(session.store), tmp_path / "out.zarr")
    assert_same_bits(read(tmp_path / "out.zarr"), patches())


@pytest.mark.parametrize("verb", [*WRITES, *WRITES_OF_A_FILE])
def test_an_unplaced_input_is_refused(other_version, session, tmp_path, verb):
    source = filled(session.store)
    assert_refused(tmp_path, lambda: (WRITES | WRITES_OF_A_FILE)[verb](source, tmp_path / "out.zarr"))


@pytest.mark.parametrize("verb", WRITES)
def test_an_unplaced_output_is_refused(other_version, session, tmp_path, verb):
    source = filled(tmp_path / "in.zarr")
    assert_refused(tmp_path, lambda: WRITES[verb](source, session.store))
    assert not session.has_uncommitted_changes


def test_a_text_that_names_no_folder_is_not_taken_for_one(session, tmp_path, monkeypatch):
    # What follows these bytes is the text "path".
    monkeypatch.setattr(_layers, "_ICECHUNK_FOLDER_FOLLOWS", b"local_file_system_object_store_provider")
    monkeypatch.chdir(tmp_path)
    source = filled(session.store)
    assert_refused(tmp_path, lambda: chunkscan.rechunk(source, tmp_path / "out.zarr"))


def test_an_unplaced_repository_is_still_read(other_version, session):
    assert_same_bits(chunkscan.read(filled(session.store)), patches())


def test_a_repository_in_memory_needs_no_folder(other_version, tmp_path):
    store = session_in(icechunk.in_memory_storage()).store
    chunkscan.rechunk(filled(tmp_path / "in.zarr"), store)
    chunkscan.rechunk(store, tmp_path / "out.zarr")
    assert_same_bits(read(tmp_path / "out.zarr"), patches())
