"""A Dask cluster of two worker processes, one for each test file."""

import pytest


@pytest.fixture(scope="module")
def cluster_client():
    # Every test file loads this one, and few need Dask, which is slow to import.
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=120)
    return cluster_client
