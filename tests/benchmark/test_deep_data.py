"""A data set of more than 8 bits has one white level."""

import numpy as np
import pytest
from PIL import Image

import mucil_jax
from mucil_jax import Learner, MucilError
from tests import tiny


@pytest.mark.slow
def test_a_runs_images_share_a_white_level_which_its_model_keeps(tmp_path, encoders):
    data = tiny.write_colours(tmp_path / "data", train=3, test=1)
    for path in data.glob("*/*/*.png"):
        # Each class has the same pattern, and the first two would be equally bright if each were judged alone.
        peak = (255, 1023, 2000, 3000, 4095)[list(tiny.COLOURS).index(path.parent.name)]
        Image.fromarray(np.linspace(peak // 2, peak - int(path.stem), 64).reshape(8, 8).astype("u2")).save(path)
    settings = tiny.settings(data, encoders) | {"method": "ridge_cbm", "options.width": 100}
    assert mucil_jax.run(settings, tmp_path / "run")["faa"] == 1
    assert Learner(tmp_path / "run").image_settings.white_level == 4095
    assert mucil_jax.run(settings, tmp_path / "run")["faa"] == 1
    with pytest.raises(MucilError, match=r"image_encoder\.white_level was 4095 and is now 65535"):
        mucil_jax.run(settings | {"image_encoder.white_level": 65535}, tmp_path / "run")
