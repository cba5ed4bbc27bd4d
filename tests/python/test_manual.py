"""Every example in the manual runs as it stands there, and every link leads somewhere.

Each page gets a fresh folder with `days/*.nc`, `cube.zarr` and `examples/`, and a loopback bucket with
`s3://archive/cube.zarr`. Its blocks run in order. A command exits with 0 unless its comment says otherwise, and a
`text` block after commands is what they print.
"""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import xarray as xr

import servers
import test_recipes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(.*)\n((?s:.*?))^ *```$", re.MULTILINE)
COMMAND = re.compile(r"(?:chunkscan|cargo run --release --) (.*)")
BUILDS_OR_MEASURES = re.compile(
    r"cargo (build|install|bench|test|doc)\b|\S*pip install |tests/run\b|\S*python benches/|export CHUNKSCAN="
    r"|chunkscan bench\b"
)


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int
    printed: str | None = None

    @property
    def is_exempt(self):
        """Rust is run by `cargo test --doc`."""
        lines = self.text.splitlines()
        return self.language == "rust" or (self.language == "sh" and all(map(BUILDS_OR_MEASURES.match, lines)))


def blocks_of(text):
    blocks = []
    for found in FENCE.finditer(text):
        block = Block(found[1], found[2], text.count("\n", 0, found.start(2)))
        previous = blocks[-1] if blocks else None
        if block.language == "text" and previous and previous.language == "sh" and previous.printed is None:
            assert not previous.is_exempt, f"nothing checks the output at line {block.line}"
            blocks[-1] = replace(previous, printed=block.text)
        else:
            blocks.append(block)
    return blocks


def run_commands(cli, text):
    printed = ""
    for line in text.splitlines():
        command = COMMAND.fullmatch(line)
        assert command, f"this is neither run nor exempt: {line}"
        words = shlex.split(command[1], comments=True)
        if words[-2:-1] == [">"]:
            Path(words[-1]).write_text(cli(*words[:-2]).stdout)
        else:
            printed += cli(*words, status=int(line.endswith("# exits with 1"))).stdout
    return printed


def run_page(cli, page):
    """Runs in the current folder and environment."""
    variables = {"__name__": "__main__"}
    for block in blocks_of(page.read_text(encoding="utf-8")):
        if block.is_exempt:
            continue
        place = f"{page.name}:{block.line}"
        assert set(re.findall(r"(\w+)://", block.text)) <= {"s3"}, f"{place} names a server that the test lacks"
        if block.language == "python":
            exec(compile("\n" * block.line + block.text, page, "exec"), variables)
        else:
            assert block.language == "sh", f"{place} is neither run nor exempt"
            printed = run_commands(cli, block.text)
            assert block.printed in (None, printed), f"{place} prints:\n{printed}"


@pytest.fixture(scope="module")
def march(tmp_path_factory):
    """A month of a sea with a coast and some ice, as daily files and as a cube."""
    folder = tmp_path_factory.mktemp("march")
    time = xr.date_range("2024-03-01", "2024-03-31")
    sst, ice = np.random.default_rng(0).random((2, len(time), 64, 96), "f4")
    sst[:, :, 64:] = ice[:, 32:] = np.nan
    dimensions = ("time", "lat", "lon")
    coordinates = {"time": time, "lat": np.linspace(71.75, 40.25, 64), "lon": np.linspace(-23.75, 23.75, 96)}
    sea = xr.Dataset({"sst": (dimensions, 15 * sst), "ice": (dimensions, ice)}, coordinates)
    test_recipes.write_days(folder / "days", sea)
    sea.to_zarr(folder / "cube.zarr", encoding={name: {"chunks": (16, 32, 32)} for name in sea}, consolidated=False)
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def archive(march, tmp_path):
    root = tmp_path / "s3"
    shutil.copytree(march / "cube.zarr", root / "archive/cube.zarr")
    with (
        servers.s3_server(root) as port,
        servers.Server(servers.forward_to(port)) as proxy,
        mock.patch.dict(os.environ, servers.client_environment(proxy.url), clear=True),
    ):
        yield


@pytest.fixture
def torch(monkeypatch):
    """Stands in for the little of PyTorch that the manual uses, as the second of two workers sees it."""
    data = SimpleNamespace(
        IterableDataset=object,
        DataLoader=lambda dataset, **_: dataset,
        get_worker_info=lambda: SimpleNamespace(id=1, num_workers=2),
    )
    monkeypatch.setitem(sys.modules, "torch.utils.data", data)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(cli, march, folder, archive, torch, page):
    if page == test_recipes.PAGE:
        test_recipes.write_inputs(folder)
    else:
        shutil.copytree(ROOT / "examples", folder / "examples")
        shutil.copytree(march / "days", folder / "days")
        if page.name != "README.md":  # which makes its own
            shutil.copytree(march / "cube.zarr", folder / "cube.zarr")
    run_page(cli, page)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```console\n$ chunkscan adapters\n```", "neither run nor exempt"),
        ("```text\nan output without a command\n```", "neither run nor exempt"),
        ("```sh\npip install .\nchunkscan --version\n```", "neither run nor exempt"),
        ("```sh\nchunkscan scan absent.zarr\n```", "absent.zarr"),
        ("```sh\nchunkscan --version\n```\n\n```text\nsomething else\n```", "prints"),
        ("```python\nassert False, 'it ran'\n```", "it ran"),
    ],
)
def test_a_wrong_or_unchecked_example_fails(cli, folder, text, complaint):
    page = folder / "page.md"
    page.write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        run_page(cli, page)


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https://)([^)]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"](docs/{page.name}) |" not in prose_of(readme)] == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) < 18_000
