"""The report's pictures of exemplar masking: which patches of an image are kept, and which are discarded."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

_SIDE = 320
_BLANK = (225, 228, 233)


def mask_pictures(example: Mapping[str, Any]) -> dict[str, str]:
    """Returns three data URIs: the `whole` image, its `kept` patches and its `discarded` ones."""
    image = Image.open(io.BytesIO(base64.b64decode(example["jpeg"])))
    mask = np.array(example["patches"])
    patch_side = max(_SIDE // max(mask.shape), 1)
    pixels = np.asarray(
        image.resize((patch_side * mask.shape[1], patch_side * mask.shape[0]), Image.Resampling.BICUBIC)
    )
    kept = mask.repeat(patch_side, axis=0).repeat(patch_side, axis=1)[..., None]
    pictures = {}
    for name, shown in (("whole", np.True_), ("kept", kept), ("discarded", ~kept)):
        stream = io.BytesIO()
        Image.fromarray(np.where(shown, pixels, _BLANK).astype(np.uint8)).save(stream, "JPEG", quality=88)
        pictures[name] = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
    return pictures
