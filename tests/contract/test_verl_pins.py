"""Every name inside verl that our source overrides, uses or replaces is pinned, and is as it was when it was pinned."""

import json

import pytest
from verl_pins import PINS, derive

RENEW = (
    "Read what verl does in each, and adapt htsr_npu/verl_ext if it must. "
    "Then renew the pins: .venv/bin/python tests/contract/verl_pins.py"
)
THEIRS = """
def helper(a):
    return a

class Base:
    def __init__(self):
        self._handle = None
    def _hook(self, batch):
        "A docstring."
        return batch
    def _tool(self, x): ...

class Other:
    def __init__(self):
        self._hidden = 1
"""
OURS = """
from verl import core
from verl.core import Base

class Mine(Base):
    def _hook(self, batch):
        self._handle, self._own = self._tool(batch._hidden), 1

core.helper = print
"""


def test_verl_is_as_the_pins_say_and_nothing_that_we_use_is_unpinned():
    pinned, found = json.loads(PINS.read_text()), derive()
    differences = [
        f"{name}\n    pinned: {pinned.get(name, 'no')}\n    now: {found.get(name, 'gone from verl or from our source')}"
        for name in sorted(pinned | found)
        if pinned.get(name) != found.get(name)
    ]
    assert not differences, "\n".join([*differences, RENEW])


@pytest.fixture
def pins_of(tmp_path):
    def pins_of(theirs):
        for folder, name, text in (("verl", "core.py", theirs), ("ours", "mine.py", OURS)):
            (tmp_path / folder).mkdir(exist_ok=True)
            (tmp_path / folder / "__init__.py").touch()
            (tmp_path / folder / name).write_text(text)
        return derive(tmp_path / "ours", tmp_path / "verl", relied_on=())

    return pins_of


def test_each_way_of_reaching_into_verl_is_found(pins_of):
    assert list(pins_of(THEIRS)) == [
        "overridden: verl.core.Base._hook",
        "replaced: verl.core.helper",
        "used: verl.core.Base._handle",
        "used: verl.core.Base._tool",
        "used: verl.core.Other._hidden",
    ]


@pytest.mark.parametrize(
    ("old", "new", "noticed"),
    [
        ("return batch", "return batch + 0", True),
        ("return a", "return None", True),
        ("self, x", "self, y", True),
        ("_handle", "_server", True),
        ("def _hook", "def _renamed", True),
        ('"A docstring."', "# A comment.", False),
    ],
)
def test_a_change_in_verl_moves_a_pin_unless_it_is_only_in_words(pins_of, old, new, noticed):
    assert (pins_of(THEIRS) != pins_of(THEIRS.replace(old, new))) == noticed
