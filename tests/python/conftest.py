"""Fixtures for the tests that hold chunkscan to other implementations."""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytest_plugins = ["buckets", "clusters", "sites", "stops"]

# A cloud client without a login would ask a metadata address for one, so a test that forgets its own has this.
os.environ.update(AWS_ACCESS_KEY_ID="nobody", AWS_SECRET_ACCESS_KEY="nothing")


class Command:
    """Runs the built command line, which $CHUNKSCAN names."""

    def __init__(self):
        default = Path(__file__).parents[2] / "target/debug/chunkscan"
        self.path = os.environ.get("CHUNKSCAN", str(default))

    def __call__(self, *arguments, status=0, **options):
        options = {"timeout": 300, "capture_output": True, "text": True} | options
        done = subprocess.run([self.path, *map(str, arguments)], check=False, **options)
        assert done.returncode in (status if isinstance(status, tuple) else [status]), done.stderr
        assert "panicked" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def cli():
    return Command()


@pytest.fixture(params=["cpu", "gpu"])
def backend(request):
    return request.param
