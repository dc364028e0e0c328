"""SigLIP as a teacher: it embeds sentences, and the patches of a few photos, in one space."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.encoders.hub import HubModel, download_size
from mucil_jax.encoders.kinds import TOKENS
from mucil_jax.encoders.pair import FrozenEncoders
from mucil_jax.encoders.protocols import ImageEncoder, TextEncoder, view
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import ConfigError, Fix, ResourceError, Setting
from mucil_jax.files.images import ArrayImage, ImageSource
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import cluster, storage
from mucil_jax.runtime.progress import log, progress

DEFAULT_TEACHER = "google/siglip2-base-patch16-224"

_SENTENCES_AT_ONCE = 32
_REMEMBERED_PHOTOS = 512  # 150 MB.
_MOST_DECODERS = 4  # Each holds a whole photo.
_CROP_MARGIN = 1.2
_SMALLEST_CROP = 0.3  # Of a photo's shorter side. SigLIP needs some context.
_CROP_SIDE = 448
_LARGEST_SIDE = 1024  # Photos wait for SigLIP at this size, which is above any that it reads.


def is_siglip(config: TextEncoderConfig) -> bool:
    """Tells whether a name or folder is that of a SigLIP or a SigLIP 2."""
    return HubModel(config.name, config.revision, "text_encoder.name").config.get("model_type") == "siglip"


def _decoders() -> int:
    return min(cluster.cores(), _MOST_DECODERS)


def _stacked(tower: ImageEncoder) -> ImageEncoder:
    from mucil_jax.encoders import vision  # It needs Flax, which is slow to import.

    return vision.StackedImageEncoder.of(tower) if isinstance(tower, vision.PretrainedImageEncoder) else tower


class TaughtEncoders(FrozenEncoders):
    """An image encoder with SigLIP as its teacher. `text_encoder` names SigLIP, and both of its towers are used."""

    @staticmethod
    def _load_text(config: TextEncoderConfig) -> TextEncoder:
        """Loads SigLIP's text tower, and first says what that will download."""
        if not is_siglip(config):
            fix = Fix("Set ", Setting("text_encoder.name", DEFAULT_TEACHER), ".")
            raise ConfigError(f"This method learns from SigLIP, and {config.name} is none.", fix)
        if size := download_size(config.name, config.revision, text=True, key="text_encoder.name"):
            log.info("Learning concepts needs %s, a download of %.1f GB. Predicting does not.", config.name, size / 1e9)
        return load_text_encoder(config)

    def unload_text(self) -> None:
        """Lets go of both of SigLIP's towers."""
        super().unload_text()
        vars(self).pop("_teacher_store", None)
        vars(self).pop("_looked_at", None)

    def anchors(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
        """Returns empty anchors. A taught method words its own sentences, and calls `embed`."""
        return np.zeros((len(phrases), 0), np.float32)

    def _sentence_folder(self) -> Path:
        return storage.cache_dir() / "sentences" / self.text.fingerprint[:32]

    @contextlib.contextmanager
    def _starting_text(self) -> Iterator[None]:
        """Reads and compiles the text tower during the block, if the cache has no sentence. That takes one core."""
        with ThreadPoolExecutor(1) as thread:
            with contextlib.suppress(OSError):
                if "_teacher_store" not in vars(self) and not self._sentence_folder().is_dir():
                    thread.submit(self.text.encode, [""])  # If it fails, so will `embed`, which can say why.
            yield

    def embed(self, sentences: Sequence[str]) -> Float[np.ndarray, "sentence width"]:
        """Returns unit vectors in half precision. Each is cached on disk, since it takes as long as a photo does."""
        folder = self._sentence_folder()
        paths = {it: folder / f"{hashlib.sha256(ascii(it).encode()).hexdigest()[:32]}.npz" for it in sentences}
        vectors = {}
        for sentence, path in paths.items():
            # Missing or damaged; the zip and NumPy parsers raise many types.
            with contextlib.suppress(Exception), np.load(path) as saved:
                vectors[sentence] = saved["vector"]
        new = [sentence for sentence in paths if sentence not in vectors]
        with progress("Embedding phrases", len(new)) as advance:
            for start in range(0, len(new), _SENTENCES_AT_ONCE):
                batch = new[start : start + _SENTENCES_AT_ONCE]
                vectors.update(zip(batch, unit_length(self.text.encode(batch)).astype(np.float16), strict=True))
                with contextlib.suppress(ResourceError), storage.cache_errors():  # Without a cache it is only slower.
                    for sentence in batch:
                        with storage.staged(paths[sentence]) as staging, staging.open("wb") as stream:
                            np.savez(stream, vector=vectors[sentence])
                advance(len(batch))
        return np.stack([vectors[sentence] for sentence in sentences])

    @functools.cached_property
    def _teacher_store(self) -> FeatureStore:
        config = ImageEncoderConfig(name=self._config.text_encoder.name, revision=self.text.revision, resize="bicubic")
        return FeatureStore(_stacked(load_image_encoder(config)), self._config.train.micro_batch_size)

    def embed_photos(self, images: Sequence[ImageSource]) -> Float[np.ndarray, "image width"]:
        """Returns a unit vector for each whole photo, in the space of the sentences."""
        tokens = self._teacher_store.read(TOKENS, images, [image.digest() for image in images])
        return unit_length(tokens[:, 0].astype(np.float32))

    def embed_crops(
        self, images: Sequence[ImageSource], boxes: Sequence[Float[np.ndarray, " 4"]]
    ) -> Float[np.ndarray, "image width"]:
        """Embeds a square around one box in each photo. A box is in shares of what the image encoder sees."""
        encoder = self.image

        def crop(image: ImageSource, box: np.ndarray) -> ImageSource:
            photo = image.load()
            size = np.array(photo.size)
            corner, far_corner = np.reshape(view(encoder, photo), (2, 2))
            low, high = corner + np.reshape(box, (2, 2)) * (far_corner - corner)
            sides = np.minimum(max(_CROP_MARGIN * (high - low).max(), _SMALLEST_CROP * size.min()), size)
            start = np.clip((low + high - sides) / 2, 0, size - sides)
            square = (*start, *np.minimum(start + sides, size))
            return ArrayImage(image.name, np.asarray(photo.resize((_CROP_SIDE, _CROP_SIDE), box=square)))

        with ThreadPoolExecutor(_decoders()) as threads:
            crops = list(threads.map(crop, images, boxes))
        return self.embed_photos(crops)

    def paired_tokens(self, images: Sequence[ImageSource], digests: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the image encoder's detailed tokens, and SigLIP's for the same part of each photo."""
        views = self._views(images)
        with self._starting_text():
            taught = self._teacher_store.read(TOKENS, views, [image.digest() for image in views])
        return self.store.read(self.store.tokens, images, digests), taught

    @functools.cached_property
    def _looked_at(self) -> dict[str, np.ndarray]:
        return {}

    def own_tokens(self, images: Sequence[ImageSource]) -> Float[np.ndarray, "image token width"]:
        """Returns SigLIP's tokens for what the image encoder sees of each photo. Some stay in memory for next time."""
        remembered = self._looked_at
        views = self._views(images)
        digests = [image.digest() for image in views]
        found = {digest: tokens for digest in digests if (tokens := remembered.get(digest)) is not None}
        new = {digest: image for digest, image in zip(digests, views, strict=True) if digest not in found}
        found.update(zip(new, self._teacher_store.read(TOKENS, list(new.values()), list(new)), strict=True))
        remembered.update(found)
        while len(remembered) > _REMEMBERED_PHOTOS:
            remembered.popitem()  # The newest, since a search through many photos would otherwise find none again.
        return np.stack([found[digest] for digest in digests])

    def _views(self, images: Sequence[ImageSource]) -> list[ImageSource]:
        """Cuts out what the image encoder sees of each photo."""
        encoder = self.image

        def cut(image: ImageSource) -> ImageSource:
            photo = image.load()
            size = (min(photo.width, _LARGEST_SIDE), min(photo.height, _LARGEST_SIDE))
            return ArrayImage(image.name, np.asarray(photo.resize(size, box=view(encoder, photo))))

        with ThreadPoolExecutor(_decoders()) as threads:
            return list(threads.map(cut, images))
