"""Answers for a photo with an exported model. It needs ONNX Runtime, NumPy and Pillow, and not mucil_jax.

    python examples/onnx_alone.py model.onnx photo.jpg

It prints the class, its probability and the status, and then the scores of that class's concepts.
"""

import io
import json
import os
import sys
from typing import IO

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before the import, or ONNX Runtime sends usage reports.

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps


def read(path: str | IO[bytes], levels: dict[str, float] | None = None, page: int | None = None) -> np.ndarray:
    """Returns a photo as upright sRGB, as `mucil` prepares it. `levels` and `page` are from the model's metadata.

    It leaves out HDR, colour spaces without an ICC profile, white levels that a file states itself, 16-bit colour with
    a white level below 65535, and the checks for damage.
    """
    file = Image.open(path)
    if page and getattr(file, "n_frames", 1) > 1:
        file.seek(page - 1)
    photo = ImageOps.exif_transpose(file)
    alpha = photo.convert("RGBA").getchannel("A")

    if photo.mode[0] in "IF":  # Grey of more than 8 bits.
        values = np.asarray(photo, float)
        alpha = Image.fromarray(values != photo.info.get("transparency"))
        tops = [1] * (photo.mode == "F") + [255, 1023, 4095, 16383, 65535]
        levels = levels or {"black": 0, "white": next(top for top in tops if values.max() <= top)}
        if photo.mode != "F" and not (values % 257).any():  # It was widened from 8 bits.
            levels = {"black": 0, "white": 65535}
        if values.max() > levels["white"]:
            raise ValueError(f"{path} is brighter than the model's white, {levels['white']}.")
        grey = np.rint(np.interp(values, [levels["black"], levels["white"]], [0, 255])).astype("uint8")
        white_is_zero = getattr(file, "tag_v2", {}).get(262) == 0  # A TIFF's PhotometricInterpretation.
        photo = Image.fromarray(255 - grey if white_is_zero else grey)

    photo = photo.convert({"L": "L", "LA": "L", "CMYK": "CMYK"}.get(photo.mode, "RGB"))
    profile = file.info.get("icc_profile") or b""
    if profile[16:20] == {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}[photo.mode]:
        photo = ImageCms.profileToProfile(photo, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
    photo = photo.convert("RGB")

    # Transparent parts lie on white, or on black for a white drawing.
    photo.putalpha(alpha)
    on_white, on_black = (Image.alpha_composite(Image.new("RGBA", photo.size, it), photo) for it in ("white", "black"))
    is_white = 100 * sum(on_white.convert("L").histogram()[:223]) < sum(on_black.convert("L").histogram()[33:])
    return np.asarray((on_black if is_white else on_white).convert("RGB"))


def main(model: str, photo: str) -> None:
    session = onnxruntime.InferenceSession(model)
    names = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    pixels = read(photo, names["levels"], names["page"])
    probabilities, status, scores = session.run(["probabilities", "status", "concept_scores"], {"pixels": pixels[None]})
    best = probabilities[0].argmax()
    print(names["classes"][best], probabilities[0, best], names["statuses"][status[0]])
    print({names["concepts"][it]: float(scores[0, it]) for it in names["class_concepts"][best]})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("Usage: python onnx_alone.py MODEL.onnx PHOTO")
    main(*sys.argv[1:])
