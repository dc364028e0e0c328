"""Counts the photos on which the other commands, and the exported files, differ from `predict`.

python benchmarks/agreement.py MODEL PHOTOS [--no-exports]
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mucil_jax import Answer, Learner
from mucil_jax.files.listing import unlabelled

Verdict = tuple[str, str, dict[str, bool]]  # The label, the status, and whether each concept is seen.


def exported_answers(file: Path, photos: Path) -> list[Verdict]:
    import onnxruntime  # After `mucil_jax`, which turns its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    names = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}

    def answer(photo: object) -> Verdict:
        values = session.run(None, {"pixels": np.asarray(photo.image.load())[None]})
        found = {output.name: value[0] for output, value in zip(session.get_outputs(), values, strict=True)}
        seen = dict(zip(names["concepts"], found.get("seen", ()), strict=False))
        return names["classes"][found["label"]], names["statuses"][found["status"]], seen

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(answer, unlabelled(photos)))


def explained(learner: Learner, path: str) -> Verdict:
    """Explains a photo alone, from its bytes, as the page does."""
    found = learner.explain(Path(path).read_bytes())
    seen = dict.fromkeys(found.not_seen or (), False) | {it.concept: True for it in found.seen or ()}
    return found.answer.label, found.answer.status, seen


def report(title: str, answers: list[Answer], others: list[Verdict]) -> None:
    pairs = list(zip(answers, others, strict=True))
    labels = sum(own.label != label for own, (label, _, _) in pairs)
    statuses = sum(own.status != status for own, (_, status, _) in pairs)
    seen = [(it in own.seen) != other[it] for own, (*_, other) in pairs for it in own.concepts if it in other]
    print(f"{title}: {labels} labels and {statuses} statuses of {len(pairs)} differ; {sum(seen)} of {len(seen)} seen")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--no-exports", action="store_true", help="compare only the commands")
    given = parser.parse_args()
    learner = Learner(given.model)
    answers = learner.predict(given.photos)
    report("explain", answers, [explained(learner, it.path) for it in answers])
    score = learner.evaluate([it.path for it in answers], [it.label for it in answers])
    print(f"evaluate: {sum(it.images - it.correct for it in score.classes.values())} labels of {score.images} differ")
    if given.no_exports:
        return
    with tempfile.TemporaryDirectory() as temporary:
        for name, int8 in (("float32", False), ("int8", True)):
            learner.export(file := Path(temporary, "model.onnx"), int8=int8)
            title = f"Exported in {name}, {file.stat().st_size / 1e6:.1f} MB"
            report(title, answers, exported_answers(file, given.photos))


if __name__ == "__main__":
    main()
