"""Random trees of groups go through appends, late files, prunes and kills, and no cell that had data ever changes.

`CHUNKSCAN_CASES=n` runs n times as many.
"""

import os
import random
from dataclasses import dataclass

import numpy as np
import pytest

from stores import NAN, read_with_tensorstore
from trees import assert_summary_is_true, assert_tree_holds, write_tree

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = int(os.environ.get("CHUNKSCAN_CASES", "1"))
NIGHTS = 5
WIDTH = 3


@dataclass
class Family:
    """The arrays that grow together: those of one coordinate, or those of a group that has none."""

    coordinate: str | None
    arrays: list[str]
    first_day: int


def random_families(chance):
    families, inherited = [], {}
    for number in range(chance.randint(2, 4)):
        parent = chance.choice(list(inherited)) if inherited else None
        group = "" if parent is None else f"{parent}g{number}/"
        family = inherited.get(parent)
        if chance.random() < 0.55:
            family = Family(f"{group}time", [], chance.randint(1, 9))
        inherited[group] = family
        family = family or Family(None, [], 0)
        family.arrays += [f"{group}{name}" for name in "ab"[: chance.randint(1, 2)]]
        if family not in families:
            families.append(family)
    return families


def random_layout(chance, version, rank):
    chunks = (chance.randint(1, 4), chance.randint(1, WIDTH))[:rank]
    if version == 3 and chance.random() < 0.4:
        return {"chunks": chunks, "shards": tuple(edge * chance.randint(1, 3) for edge in chunks)}
    return {"chunks": chunks}


def random_cells(chance, count):
    """Some steps are blank and some have holes. No two deliveries agree."""
    cells = np.array([[chance.random() if chance.random() < 0.8 else NAN for _ in range(WIDTH)] for _ in range(count)])
    cells[[chance.random() < 0.25 for _ in range(count)]] = NAN
    return cells


def random_start(chance, families):
    arrays = {}
    for family in families:
        count = chance.randint(2, 7)
        arrays |= {name: random_cells(chance, count) for name in family.arrays}
        if family.coordinate:
            arrays[family.coordinate] = family.first_day + np.arange(count, dtype="f8")
    return arrays


def random_delivery(chance, families, model, waiting):
    """Old days and new ones with gaps, of some of the arrays. It shares no day with those that are `waiting`."""
    arrays = {}
    for family in families:
        if not family.coordinate:
            count = chance.randint(1, 3)
            arrays |= {name: random_cells(chance, count) for name in family.arrays}
            continue
        taken = {day for delivery in waiting for day in delivery[family.coordinate]}
        last = int(max([model[family.coordinate][-1], *taken]))
        free = [day for day in range(family.first_day, last + 5) if day not in taken]
        days = sorted(chance.sample(free, chance.randint(1, 4)))
        names = chance.sample(family.arrays, chance.randint(1, len(family.arrays)))
        arrays |= {family.coordinate: days} | {name: random_cells(chance, len(days)) for name in names}
    return arrays


def after(model, families, deliveries):
    """What `append --step 1d` is to make of them."""
    model = dict(model)
    for delivery in deliveries:
        for family in families:
            if not family.coordinate:
                model |= {name: np.concatenate([model[name], delivery[name]]) for name in family.arrays}
                continue
            places = [day - family.first_day for day in delivery[family.coordinate]]
            length = max(len(model[family.coordinate]), places[-1] + 1)
            model[family.coordinate] = family.first_day + np.arange(length, dtype="f8")
            for name in family.arrays:
                cells = np.pad(model[name], [(0, length - len(model[name])), (0, 0)], constant_values=NAN)
                for place, step in zip(places, delivery.get(name, []), strict=False):
                    if np.isnan(cells[place]).all():
                        cells[place] = step
                model[name] = cells
    return model


def read_between(cube, shown, goal):
    """Reads every array. It has kept each cell that it has `shown`, and has none but those of the `goal`."""
    found = {name: read_with_tensorstore(cube / name) for name in goal}
    for name, cells in found.items():
        assert len(shown[name]) <= len(cells) <= len(goal[name]), name
        had_data, has_data = ~np.isnan(shown[name]), ~np.isnan(cells)
        np.testing.assert_array_equal(cells[: len(had_data)][had_data], shown[name][had_data], name)
        np.testing.assert_array_equal(cells[has_data], goal[name][: len(cells)][has_data], name)
    return found


@pytest.mark.parametrize("seed", range(16 * CASES))
def test_no_cell_that_had_data_ever_changes(cli, stops, tmp_path, seed):
    chance = random.Random(seed)
    families, version = random_families(chance), chance.choice([2, 3, 3])
    shown = model = random_start(chance, families)
    layouts = {name: random_layout(chance, version, cells.ndim) for name, cells in model.items()}
    cube = write_tree(tmp_path / "cube.zarr", model, version, layouts, consolidated=True)
    options = ["--dim", "time", *(["--step", "1d"] if any(family.coordinate for family in families) else [])]

    waiting = {}
    for night in range(NIGHTS):
        delivery = random_delivery(chance, families, model, waiting.values())
        waiting[write_tree(tmp_path / f"{night}.zarr", delivery)] = delivery
        goal = after(model, families, waiting.values())
        for tries_left in reversed(range(chance.randint(1, 3))):
            if chance.random() < 0.3:
                stops.kill(chance.randint(1, 8), "prune", cube)
                shown = read_between(cube, shown, goal)
            is_the_last = night == NIGHTS - 1 and not tries_left
            change = 0 if is_the_last else chance.randint(1, 7 * len(model))
            is_finished = not stops.kill(change, "append", cube, *waiting, *options)
            shown = read_between(cube, shown, goal)
            # Without a coordinate nothing tells that steps are there already, so they must not be given again.
            has_every_length = all(len(shown[name]) == len(goal[name]) for name in goal)
            if is_finished or (has_every_length and not all(family.coordinate for family in families)):
                for name, cells in goal.items():
                    np.testing.assert_array_equal(shown[name], cells, name)
                model, waiting = goal, {}
                break

    if not is_finished:
        delivery = random_delivery(chance, families, model, [])
        cli("append", cube, write_tree(tmp_path / "last.zarr", delivery), *options)
        model = after(model, families, [delivery])
    cli("prune", cube)
    assert_tree_holds(cube, model)
    assert_summary_is_true(cube)
    assert not list(cube.rglob(".chunkscan-*"))


def test_prune_clears_a_draft_in_a_group_but_not_a_staged_output(cli, tmp_path):
    root = write_tree(tmp_path / "cube.zarr", {"sea/v": [1, 2]})
    drafts = [root / ".chunkscan-tmp-a1B2c3", root / "sea/.chunkscan-tmp-a1B2c3"]
    staged = root / "sea/.chunkscan-tmp-0badcafe-a1B2c3"
    for path in [*drafts, staged]:
        path.write_text("{")
    cli("prune", root)
    assert list(root.rglob(".chunkscan-tmp-*")) == [staged]
