"""fsspec's reference file system as an input, with references of every kind that kerchunk writes."""

import base64
import json

import h5py
import numpy as np
import pytest
import zarr
from zarr.storage import FsspecStore, WrapperStore

import chunkscan
from stores import CHUNKS, NAN, SHAPE, assert_same_bits, patches, reference_scan, snapshot, write

pytestmark = pytest.mark.filterwarnings("ignore")


def opened(references, url="reference://"):
    return FsspecStore.from_url(url, storage_options={"fo": references, "remote_protocol": "file"}, read_only=True)


def objects_of(folder):
    return {key: data for key, data in snapshot(folder).items() if data is not False}


def whole_files(folder):
    return {key: [str(folder / key)] for key in objects_of(folder)}


def byte_ranges(folder):
    references = {}
    archive = folder.with_suffix(".bin")
    with archive.open("wb") as file:
        for key, data in objects_of(folder).items():
            references[key] = [archive.as_uri(), file.tell(), len(data)]
            file.write(data)
    return references


def inline(folder):
    return {key: "base64:" + base64.b64encode(data).decode() for key, data in objects_of(folder).items()}


def in_a_json_file(folder):
    file = folder.with_suffix(".json")
    file.write_text(json.dumps({"version": 1, "refs": byte_ranges(folder)}))
    return str(file)


def assert_reads_as_patches(source):
    expected = reference_scan(patches())
    [found] = chunkscan.scan(source, stats=True, list="empty").to_dict()["arrays"]
    assert {name: found[name] for name in expected} == expected
    assert not chunkscan.verify(source).arrays[0].damaged


@pytest.mark.parametrize("references_to", [whole_files, byte_ranges, inline, in_a_json_file])
@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": (4, 8, 12)}], ids=["v2", "shards"])
def test_every_kind_of_reference_is_read(tmp_path, references_to, layout):
    folder = write(tmp_path / "in.zarr", patches(), name="g/v", **layout)
    references = references_to(folder)
    store = opened(references)
    array = zarr.open_array(store, path="g/v", mode="r")
    for source in [store, WrapperStore(store), array, opened(references, "reference://g")]:
        assert_reads_as_patches(source)
    chunkscan.rechunk(store, tmp_path / "out.zarr", chunks=SHAPE)
    assert chunkscan.diff(folder, tmp_path / "out.zarr").same


def test_references_to_an_array_alone(tmp_path):
    assert_reads_as_patches(opened(byte_ranges(write(tmp_path / "in.zarr", patches(), zarr_format=2))))


def test_references_into_an_hdf5_file(tmp_path):
    metadata = {
        "zarr_format": 2,
        "shape": SHAPE,
        "chunks": CHUNKS,
        "dtype": "<f4",
        "fill_value": "NaN",
        "order": "C",
        "compressor": None,
        "filters": [{"id": "shuffle", "elementsize": 4}, {"id": "zlib", "level": 4}],
    }
    references = {".zgroup": '{"zarr_format": 2}', "v/.zarray": json.dumps(metadata), "v/.zattrs": '{"units": "°C"}'}
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = {"chunks": CHUNKS, "shuffle": True, "compression": "gzip", "fillvalue": NAN}
        dataset = file.create_dataset("v", data=patches(), **options)
        for number in range(dataset.id.get_num_chunks()):
            chunk = dataset.id.get_chunk_info(number)
            index = np.array(chunk.chunk_offset) // CHUNKS
            references["v/" + ".".join(map(str, index))] = ["{{file}}", chunk.byte_offset, chunk.size]
    store = opened({"version": 1, "templates": {"file": str(tmp_path / "a.h5")}, "refs": references})
    assert_reads_as_patches(store)
    assert_same_bits(chunkscan.read(store, array="v"), patches())


@pytest.mark.parametrize("references_to", [whole_files, byte_ranges])
def test_a_reference_to_a_lost_file_is_no_absent_chunk(tmp_path, references_to):
    references = references_to(write(tmp_path / "in.zarr", patches(), name="v"))
    references["v/c/0/1/1"][0] = str(tmp_path / "lost")
    for operation in [chunkscan.scan, chunkscan.read]:
        with pytest.raises(RuntimeError, match="lost"):
            operation(opened(references), array="v")
