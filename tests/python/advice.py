"""Takes the options that a refusal advises out of its message, and follows each."""

import re
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stores import read

OPTION = re.compile(r"(?:; |^)(--(?:merge|overwrite)|--[a-z-]+ \S+) ", re.MULTILINE)


@dataclass
class Case:
    """`prepare` writes the inputs into the current folder, where `command` is then refused with `cause`.

    `outcomes` has an entry for each advised option, by its flag, or with its value where a flag has two meanings.
    It gives the cells by path, with None for an array that must be absent, or else it judges the JSON report.
    `blanks` fills in each `...`, and `replaces` is a flag of the command that gives way to the advice.
    """

    prepare: Callable
    command: str
    cause: str
    outcomes: dict
    blanks: dict = field(default_factory=dict)
    replaces: str = ""


def advised(message, case):
    """The arguments for each of the case's outcomes. A flag that is advised for several arrays is given for all."""
    found = {}
    for option in OPTION.findall(message):
        flag, *value = option.split()
        name = option if option in case.outcomes else flag
        found.setdefault(name, []).extend([flag, case.blanks[flag]] if value == ["..."] else [flag, *value])
    return found


def assert_cells(expected):
    for path, cells in expected.items():
        if cells is None:
            assert not Path(path).exists()
        else:
            assert read(Path(path)).shape == np.shape(cells), path
            np.testing.assert_array_equal(read(Path(path)), cells, path)


def follow(cli, case, folder, monkeypatch):
    start = folder / "start"
    start.mkdir()
    monkeypatch.chdir(start)
    case.prepare(cli)
    command = shlex.split(case.command)
    message = cli(*command, status=(1, 2)).stderr
    assert case.cause in message
    advice = advised(message, case)
    assert advice.keys() == case.outcomes.keys(), message
    for number, (name, arguments) in enumerate(advice.items()):
        monkeypatch.chdir(shutil.copytree(start, folder / str(number)))
        others = [word for word in command if not word.startswith((f"{arguments[0]}=", f"{case.replaces}="))]
        report, outcome = cli.json(*others, *arguments), case.outcomes[name]
        if callable(outcome):
            assert outcome(report), report
        else:
            assert_cells(outcome)
