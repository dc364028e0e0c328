"""Measures how often the quick ways to run a model give its own answers: `predict` in 8 bits, and the exported files.

python benchmarks/agreement.py MODEL PHOTOS
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mucil_jax import Learner
from mucil_jax.files.photos import unlabelled


def exported_answers(file: Path, photos: Path) -> list[tuple[str, str, dict[str, bool]]]:
    import onnxruntime  # After `mucil_jax`, which turns its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    names = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}

    def answer(photo: object) -> tuple[str, str, dict[str, bool]]:
        values = session.run(None, {"pixels": np.asarray(photo.image.load())[None]})
        found = {output.name: value[0] for output, value in zip(session.get_outputs(), values, strict=True)}
        seen = dict(zip(names["concepts"], found.get("seen", ()), strict=False))
        return names["classes"][found["label"]], names["statuses"][found["status"]], seen

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(answer, unlabelled(photos)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    given = parser.parse_args()
    exact = Learner(given.model, {"image_encoder.fast": False}).predict(given.photos)

    def report(title: str, answers: list[tuple[str, str, dict[str, bool]]]) -> None:
        pairs = list(zip(exact, answers, strict=True))
        labels = np.mean([own.label == label for own, (label, _, _) in pairs])
        statuses = np.mean([own.status == status for own, (_, status, _) in pairs])
        seen = [(it in own.seen) == other[it] for own, (*_, other) in pairs for it in own.concepts if it in other]
        print(f"{title}: label {labels:.4f}, status {statuses:.4f}" + f", seen {np.mean(seen or 0):.4f}" * bool(seen))

    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MUCIL_CACHE_DIR"] = temporary  # Cached features would be used in place of the 8-bit ones.
        learner = Learner(given.model, {"image_encoder.fast": True})
        quick = learner.predict(given.photos)
        report(f"predict, {len(quick)} photos", [(it.label, it.status, {}) for it in quick])
        for name, int8 in (("float32", False), ("int8", True)):
            learner.export(file := Path(temporary, "model.onnx"), int8=int8)
            report(f"Exported in {name}, {file.stat().st_size / 1e6:.1f} MB", exported_answers(file, given.photos))


if __name__ == "__main__":
    main()
