"""Where `sort` may write."""

import pytest

from mucil_jax import InputError
from tests.folders import snapshot


def test_sorting_into_the_models_folder_is_refused(copied, colours, tmp_path):
    before = snapshot(tmp_path / "model")
    with pytest.raises(InputError, match="model's own folder"):
        copied.sort(colours / "test", tmp_path / "model")
    assert snapshot(tmp_path / "model") == before
