import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mucil_jax import MucilError
from mucil_jax.runtime.arrays import load_tree, save_tree


def test_a_tree_comes_back_whole(tmp_path):
    tree = {
        "a/b.c": [np.float64(1 / 3), (jnp.ones((2, 3), jnp.bfloat16), None)],
        "empty": np.zeros((0, 4), np.float16),
        "nothing": {},
        "flags": np.array([True, False]),
    }
    save_tree(tmp_path / "tree", tree)
    loaded = load_tree(tmp_path / "tree")
    assert jax.tree.structure(loaded) == jax.tree.structure(tree)
    for found, expected in zip(jax.tree.leaves(loaded), jax.tree.leaves(tree), strict=True):
        np.testing.assert_array_equal(found, np.asarray(expected), strict=True)


def test_what_cannot_be_saved_or_loaded_is_named(tmp_path):
    with pytest.raises(MucilError, match="holds a str"):
        save_tree(tmp_path / "text", {"name": "text"})
    save_tree(tmp_path / "tree", {"weights": np.arange(1e4)})
    for path in (tmp_path / "tree" / "arrays").rglob("*"):
        if path.is_file() and path.parent.name == "d":
            path.write_bytes(b"")
    with pytest.raises(MucilError, match="damaged"):
        load_tree(tmp_path / "tree")
