"""Time and memory of `mucil_plus` as the concepts grow, at the paper's width and with its other defaults.

    python benchmarks/many_concepts.py [CONCEPTS...]

Memory is what the compiled program needs for its intermediate values, as the compiler states it.

A step samples its concepts, so its time hardly depends on how many there are. Predicting reads them all.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
from train_step import VIT, Encoding, OurStep, random_known, seconds, write_photos

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.runtime import parallel

IMAGES = 8


def measure(concepts: int, encoding: Encoding) -> None:
    known, train = random_known(concepts), encoding.examples(1280)
    step = OurStep({"method": "mucil_plus"}, known, train)
    predictor, tokens = step.method.predictor(step.model, known), train.features.take(np.arange(IMAGES))
    training = statistics.median([seconds(step) for _ in range(8)][1:])
    predicting = statistics.median([seconds(lambda: predictor(tokens)) for _ in range(4)][1:]) / IMAGES
    batch = parallel.split(tokens, predictor.batch_size)
    memory = predictor._function.lower(predictor._shared, batch).compile().memory_analysis().temp_size_in_bytes
    print(
        f"{concepts} concepts: a step takes {training:.2f} s and {step.scratch_bytes() / 1e6:.0f} MB; "
        f"predicting takes {predicting:.2f} s an image and {memory / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("concepts", type=int, nargs="*", default=[1000, 10_000])
    counts = parser.parse_args().concepts
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MUCIL_CACHE_DIR"] = temporary
        parallel.keep_compiled_code()
        encoded = Encoding(ImageEncoderConfig(name=VIT), write_photos(Path(temporary), IMAGES), IMAGES)
        encoded()
        for count in counts:
            measure(count, encoded)
