"""The kept and the discarded patches of a masked sample."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

_SIDE = 320
_BLANK = (225, 228, 233)


def mask_pictures(example: Mapping[str, Any]) -> dict[str, str]:
    """The `whole` image, its `kept` patches and its `discarded` ones, each as a data URI."""
    image, mask = Image.open(io.BytesIO(base64.b64decode(example["jpeg"]))), np.array(example["patches"])
    cell = max(_SIDE // max(mask.shape), 1)
    pixels = np.asarray(image.resize((cell * mask.shape[1], cell * mask.shape[0]), Image.Resampling.BICUBIC))
    kept, pictures = mask.repeat(cell, axis=0).repeat(cell, axis=1)[..., None], {}
    for name, shown in (("whole", np.True_), ("kept", kept), ("discarded", ~kept)):
        Image.fromarray(np.where(shown, pixels, _BLANK).astype(np.uint8)).save(
            stream := io.BytesIO(), "JPEG", quality=88
        )
        pictures[name] = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return pictures
