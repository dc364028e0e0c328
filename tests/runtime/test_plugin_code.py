"""Which edits of a plug-in change the digest of its code."""

import linecache
import sys

import pytest

from mucil_jax.config.files import call_file
from mucil_jax.runtime.registry import Registry, registered_code

FILES = {
    "plugin.py": '''
import functools
import numpy as np
from beside import imported
from mucil_jax.runtime.registry import Registry

SCALE = 1.0
TABLE = {}
TABLE["a"] = 2.0

class Base:
    offset = 3.0

class Mine(Base):
    """A docstring."""

    def learn(self, config):  # A comment.
        from package.inner import lazy
        for row in config:
            row = np.mean(later(row)) * SCALE + TABLE["a"] + imported()
            lazy()

register_it = Registry("part", {}).register
register_it("mine", functools.partial(Mine, 4.0))

def later(row):
    return row + 5.0

def get_sweep():
    return {"sharp": 6.0}

def get_config():
    return {"seed": 7.0}
''',
    "beside.py": "def imported():\n    return 8.0\n",
    "unrelated.py": "VALUE = 9.0\n",
    "package/__init__.py": "SHIFT = 2.5\n",
    "package/inner.py": "from . import deep\n\ndef lazy():\n    return deep.VALUE\n",
    "package/deep.py": "VALUE = 10.0\n",
}


def digest(folder, old="", new=""):
    assert not old or sum(text.count(old) for text in FILES.values()) == 1
    (folder / "package").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    call_file(folder / "plugin.py", None)
    del sys.modules["beside"]
    return registered_code("part", "mine")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((number, "0.5") for number in ("1.0", "2.0", "3.0", "4.0", "5.0", "8.0", "10.0", "2.5")),
        ("np.mean", "np.median"),
        ("            lazy()", "        lazy()"),
    ],
)
def test_an_edit_of_anything_that_it_uses_counts(tmp_path, old, new):
    assert digest(tmp_path / "before") != digest(tmp_path / "after", old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((number, "0.5") for number in ("6.0", "7.0", "9.0")),
        ("A docstring", "Other words"),
        ("# A comment.", "\n\n"),
    ],
)
def test_moving_it_and_other_edits_do_not(tmp_path, old, new):
    assert digest(tmp_path / "before") == digest(tmp_path / "after", old, new)


def test_the_digest_is_the_same_on_every_release_of_python(tmp_path):
    assert digest(tmp_path) == "25c151b8"


def test_code_without_a_source_is_registered_as_unknown():
    exec("from mucil_jax.runtime.registry import Registry\nRegistry('part', {}).register('typed', lambda: 1)", {})
    assert registered_code("part", "typed") == "unknown"


def test_a_notebook_counts_the_cells_that_define_what_it_names(monkeypatch):
    def version(*cells):
        names = {"__name__": "notebook", "register": Registry("part", {}).register}
        for number, cell in enumerate([*cells, "register('cell', Mine)"]):
            monkeypatch.setitem(linecache.cache, f"<cell {number}>", (len(cell), None, [cell], ""))
            exec(compile(cell, f"<cell {number}>", "exec"), names)
        return registered_code("part", "cell")

    mine = "class Mine:\n    def learn(self):\n        return helper()\n"
    first = version("def helper(): return 1", mine)
    assert version("def helper(): return 1", "def other(): return 3", mine) == first
    assert version("def helper(): return 2", mine) != first
