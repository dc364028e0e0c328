"""Measures whether a model's patches attend to the right words, on species that it was not pretrained on.

    python benchmarks/word_attention.py DATA runs/small_vilt --picture attention.png

It reads the training photos of the 20 species of `cub_captions_cpu`, each with two captions. A patch that holds a named
part finds the "right part" if, of all the words that name parts, it attends most to that one. There are 2,130 such
patches, and chance is 0.276. The other columns are the shares that an exemplar keeps. Words of substance are the parts
and qualities that `captioned_birds.py` lists.

    Model                          Right part   Words of substance   Other words   Patches with a part   Other patches
    small_vilt.py's                0.445        0.931                0.000         0.283                 0.207
    The same, with another photo   0.353        0.931                0.000         0.245                 0.220
    cub_reading_cpu's (joined)     0.261        0.523                0.327         0.674                 0.243

So pretraining teaches which words matter, and partly where they apply. It used the same lists of words, so other words
of substance, such as "beige", are dropped. The small model's CLS finds the bird much less well than DINOv2's.
"""

import argparse
import collections
import dataclasses
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import captioned_birds
import numpy as np
import small_vilt
from captioned_birds import Bird
from matplotlib.figure import Figure

from mucil_jax import ArrayImage, load_config
from mucil_jax.encoders.weights import Params
from mucil_jax.methods.image_text import samples
from mucil_jax.methods.image_text.backbone import Backbone
from mucil_jax.methods.image_text.exemplar_masking import ExemplarMasking
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.registry import resolve_config

_PICTURED = 6


@dataclasses.dataclass(frozen=True)
class Reading:
    """What a model makes of one photo with two captions. [CLS] and [SEP] are left out.

    Attributes:
        bird: The photo.
        pieces: The words.
        attention: From each patch to each word, in the last block, averaged over the heads.
        kept_patches: Those that an exemplar would keep.
        kept_words: Likewise.
    """

    bird: Bird
    pieces: Sequence[str]
    attention: np.ndarray
    kept_patches: np.ndarray
    kept_words: np.ndarray

    @property
    def side(self) -> int:
        return round(len(self.attention) ** 0.5)


def readings(method: ExemplarMasking, birds: Sequence[Bird]) -> list[Reading]:
    """Runs the untuned backbone on each photo with its first two captions."""
    backbone: Backbone = method.backbone
    assert backbone.tokenizer is not None
    images = [ArrayImage(str(index), np.asarray(bird.image)) for index, bird in enumerate(birds)]
    captioned, _ = samples.prepare(backbone, images, [" ".join(bird.captions[:2]) for bird in birds])

    def read(frozen: Params, tuned: Params, rows: Samples) -> Any:
        attention = method.outputs(frozen, tuned, rows).attention[-1]
        return attention[:, captioned.longest + 1 :], method.examined(frozen, tuned, rows)[1]

    attention, kept = method.map_samples(captioned, read, {})
    found = []
    for at, (bird, words) in enumerate(zip(birds, captioned.words, strict=True)):
        inner = slice(1, len(words) - 1)
        pieces = backbone.tokenizer.pieces(words[inner])
        found.append(Reading(bird, pieces, attention[at, :, inner], kept.patches[at], kept.words[at, inner]))
    return found


def measures(found: Sequence[Reading]) -> dict[str, float]:
    """Returns the shares that the table in this file's docstring has."""
    counts: dict[str, list[float]] = collections.defaultdict(list)
    for reading in found:
        named = captioned_birds.named_parts(reading.pieces)
        holds = captioned_birds.patches_of_parts(reading.bird.points, reading.side)
        has_substance = (named >= 0) | (captioned_birds.qualities(reading.pieces) >= 0)
        counts["words of substance kept"] += list(reading.kept_words[has_substance])
        counts["other words kept"] += list(reading.kept_words[~has_substance])
        counts["patches with a part kept"] += list(reading.kept_patches[holds.any(axis=0)])
        counts["other patches kept"] += list(reading.kept_patches[~holds.any(axis=0)])
        choices = named[named >= 0]
        if len(set(choices)) > 1:
            for patch in np.flatnonzero(holds[choices].any(axis=0)):
                is_right = holds[choices, patch]
                counts["right part"].append(is_right[reading.attention[patch, named >= 0].argmax()])
                counts["by chance"].append(is_right.mean())
    return {name: float(np.mean(values)) for name, values in counts.items()} | {"patches": len(counts["right part"])}


def picture(found: Sequence[Reading], path: Path) -> None:
    """Draws photos at even steps through the list, with each patch's favourite word, and what an exemplar keeps."""
    figure = Figure(figsize=(4 * _PICTURED, 9.5), layout="constrained")
    chosen = np.linspace(0, len(found) - 1, _PICTURED).astype(int)
    for (above, below), index in zip(figure.subplots(2, _PICTURED).T, chosen, strict=True):
        reading = found[index]
        side = reading.side
        for axes in (above, below):
            axes.imshow(reading.bird.image, extent=(0, side, side, 0))
            axes.set(xticks=[], yticks=[])
        for patch, word in enumerate(reading.attention.argmax(axis=1)):
            row, column = divmod(patch, side)
            box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
            above.text(column + 0.5, row + 0.5, reading.pieces[word], ha="center", va="center", bbox=box)
        shade = np.zeros((side, side, 4))
        shade[..., 3] = 0.8 * ~reading.kept_patches.reshape(side, side)
        below.imshow(shade, extent=(0, side, side, 0))
        words = [
            piece.upper() if kept else piece for piece, kept in zip(reading.pieces, reading.kept_words, strict=True)
        ]
        below.set_xlabel(textwrap.fill(" ".join(words), 45))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds CUB_200_2011 and text")
    parser.add_argument("model", help="a ViLT checkpoint")
    parser.add_argument("--picture", type=Path, help="a PNG to draw the model's attention in")
    arguments = parser.parse_args()
    birds = captioned_birds.read(arguments.data, of_protocol=True)
    config = load_config("cub_reading_cpu")
    config.image_encoder.size = small_vilt.starting_config().image_encoder.size
    joined = ExemplarMasking(resolve_config(config))
    config.image_encoder.name = arguments.model
    config.text_encoder.contextual = False
    pretrained = ExemplarMasking(resolve_config(config))
    found = readings(pretrained, birds)
    if arguments.picture:
        picture(found, arguments.picture)
    # With another photo in its place, only a part's usual position can give the word away.
    others = np.random.RandomState(0).permutation(len(birds))
    swapped = [dataclasses.replace(bird, image=birds[other].image) for bird, other in zip(birds, others, strict=True)]
    rows = {"pretrained": found, "another photo": readings(pretrained, swapped), "joined": readings(joined, birds)}
    for name, row in rows.items():
        print(f"{name}:", ", ".join(f"{measure} {value:.3f}" for measure, value in measures(row).items()))


if __name__ == "__main__":
    main()
