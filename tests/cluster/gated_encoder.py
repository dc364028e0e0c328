"""A plug-in encoder that a test can stop in the middle of its work, to kill something just then.

While the file `gate` is in the working folder, a process waits at a photo that is 13 pixels wide; or at any photo, if
the file holds the name that its node has in `NODE`. It first writes its number into `waiting`.
"""

import os
import time
from pathlib import Path

import numpy as np

import mucil_jax


class Gated:
    revision = ""
    fingerprint = "6a7ed"
    token_shape = (5, 3)

    def __init__(self, config):
        self.params = {}
        self.fingerprint = os.environ.get("OTHER_WEIGHTS", self.fingerprint)

    def preprocess(self, image):
        gate = Path("gate")
        if gate.exists() and (gate.read_text() or 13) in (os.environ.get("NODE"), image.width):
            Path("waiting").write_text(str(os.getpid()))
            while gate.exists():
                time.sleep(0.05)
        return np.asarray(image.resize((2, 2)))

    def apply(self, params, pixels):
        return pixels.reshape(-1, 4, 3)[:, np.array([0, 0, 1, 2, 3])] / 255


mucil_jax.register_image_encoder("gated", Gated)
