"""Resizing, cropping and normalising images as a checkpoint's own image processor does."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.protocols import Box
from mucil_jax.runtime.deferred import Array
from mucil_jax.runtime.progress import log

_CLIP_COLOURS = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}

# What each processor class does where its file is silent. `short_side` is how it reads a size of one number.
PROCESSORS: dict[str, dict[str, Any]] = {
    "vit": {"resample": 2, "do_center_crop": False, "image_mean": 0.5, "image_std": 0.5, "short_side": False},
    "vilt": {"resample": 3, "do_center_crop": False, "image_mean": 0.5, "image_std": 0.5, "short_side": True},
    "flava": {"resample": 3, "do_center_crop": True, **_CLIP_COLOURS, "short_side": False},
    "clip": {"resample": 3, "do_center_crop": True, **_CLIP_COLOURS, "short_side": True},
    "bit": {"resample": 3, "do_center_crop": True, **_CLIP_COLOURS, "short_side": True},
    "siglip": {"resample": 3, "do_center_crop": False, "image_mean": 0.5, "image_std": 0.5, "short_side": False},
}
# A checkpoint of any family may name one of these. Adding one could change the fingerprints that saved models hold.
_BORROWED_PROCESSORS = ("vit", "vilt", "flava", "clip", "bit")

# DINOv2's checkpoints borrow BiT's processor, and state these.
_DINOV2 = {"size": 256, "crop_size": 224, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}

_LONGEST_RATIO = 32  # Of an image's long side to its short side. Longer images are cropped before they are resized.


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How an image is resized, cropped to its middle, and normalised.

    Attributes:
        size: The side of the square crop, in pixels.
        resize: The length that the image is resized to first.
        short_side: Whether `resize` is the length of the short side, with the shape kept, or of both sides.
        resample: Pillow's number for the resampling filter.
        scale: What the pixel values are multiplied by.
        mean: What is then subtracted from each channel.
        std: What each channel is then divided by.
        drafts: Whether a large JPEG is decoded at a half, a quarter or an eighth of its size. That moves DINOv2's
            tokens by 3 to 8%, which changes close calls. So a model does it either always or never.
    """

    size: int
    resize: int
    short_side: bool
    resample: int
    scale: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    drafts: bool = False

    def at_size(self, size: int) -> Self:
        """Returns the same crop of the picture at another resolution."""
        return dataclasses.replace(self, size=size, resize=round(self.resize * size / self.size))

    def plain_bicubic(self, drafts: bool = False) -> Self:
        """Returns a bicubic resize of the whole picture to the same size, with no crop."""
        bicubic = int(Image.Resampling.BICUBIC)
        return dataclasses.replace(self, resize=self.size, short_side=False, resample=bicubic, drafts=drafts)

    @property
    def draft_side(self) -> int:
        """The least side at which a JPEG is decoded; 0 if it is decoded whole."""
        return self.resize if self.drafts else 0

    def pixels(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        """Resizes and crops an image."""
        width = height = self.resize
        if self.short_side:
            short = min(image.size)
            # Resizing all of a thin strip could take gigabytes, and only its middle is kept.
            image = _middle(image, *(min(side, _LONGEST_RATIO * short) for side in image.size))
            width, height = (int(self.resize * side / short) for side in image.size)
        return np.asarray(_middle(image.resize((width, height), self.resample), self.size, self.size))

    def view(self, width: int, height: int) -> Box:
        """Returns the part of an image that `pixels` keeps."""
        short = min(width, height)
        sides = (short, short) if self.short_side else (width, height)
        across, down = (side * self.size / self.resize for side in sides)
        return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2

    def normalise(self, pixels: UInt8[Array, "*image 3"]) -> Float[Array, "*image 3"]:
        """Converts pixels to the values that the model was trained on."""
        mean = np.array(self.mean, np.float32)
        std = np.array(self.std, np.float32)
        return (pixels.astype(np.float32) * self.scale - mean) / std


def _middle(image: Image.Image, width: int, height: int) -> Image.Image:
    """Crops an image to its middle."""
    left = (image.width - width) // 2
    top = (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def read_preprocessing(checkpoint: HubModel, processor: str, size: int) -> Preprocessing:
    """Reads a checkpoint's preprocessing. Where it is silent, the family's usual `processor` and `size` apply."""
    stated = checkpoint.optional_json("preprocessor_config.json")
    stated = stated or (checkpoint.optional_json("processor_config.json") or {}).get("image_processor", {})
    if not stated:
        log.warning(
            "%s has no preprocessor_config.json, so images are prepared as is usual for its kind.", checkpoint.name
        )
        stated = _DINOV2 if processor == "bit" else {}
    kind = str(stated.get("image_processor_type") or stated.get("feature_extractor_type")).lower()
    settings = {"size": size, "crop_size": size, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
    settings |= PROCESSORS[next((name for name in _BORROWED_PROCESSORS if kind.startswith(name)), processor)]
    settings |= {key: value for key, value in stated.items() if value is not None}

    def side(value: Any) -> int:
        """Reads a square's side from a number, or from a mapping such as {"height": 224, "width": 224}."""
        sides = set(value.values()) - {None} if isinstance(value, Mapping) else {value}
        if len(sides) != 1:
            raise checkpoint.unsupported(f"the image size {value}")
        return int(sides.pop())

    def colours(key: str, neutral: float) -> tuple[float, ...]:
        """Reads one value for each channel, or gives `neutral` if the checkpoint does not normalise."""
        return tuple(np.broadcast_to(settings[key] if settings["do_normalize"] else neutral, 3).astype(float).tolist())

    resize: Any = settings["size"]
    return Preprocessing(
        size=side(settings["crop_size"] if settings["do_center_crop"] else resize),
        resize=side(resize),
        short_side=bool(resize.get("shortest_edge") if isinstance(resize, Mapping) else settings["short_side"]),
        resample=int(settings["resample"]),
        scale=settings["rescale_factor"] if settings["do_rescale"] else 1.0,
        mean=colours("image_mean", 0.0),
        std=colours("image_std", 1.0),
    )
