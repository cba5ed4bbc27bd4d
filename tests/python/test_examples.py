"""The examples do what they say."""

import subprocess
from pathlib import Path

import numpy as np

from stores import read


def test_a_field_from_a_shader_is_stored_without_its_empty_chunks(cli, tmp_path):
    store = tmp_path / "plume.zarr"
    subprocess.run([Path(cli.path).with_name("examples") / "field_to_zarr", store], check=True, timeout=300)
    [array] = cli.json("scan", store, "--stats")["arrays"]
    assert 0 < array["stored"] == array["chunks"] - array["empty"] < array["chunks"] / 2

    y, x = np.mgrid[:2048, :2048] / 2048
    inside = abs(y - 0.5) < 0.2 * (x - 0.1)
    # Only cells on the very edge of the plume may round the other way.
    assert np.count_nonzero(np.isnan(read(store)) == inside) < 2048
