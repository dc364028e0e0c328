"""A model that its owner keeps: it learns their images over time, takes corrections, predicts and explains.

To follow a command through the code:

- `mucil learn`: `cli/learning.py` calls `Learner.learn`, which locks the folder and starts a `Draft` (`draft.py`).
  `lessons.py` calls `encode`, `add`, `solve` and `calibrate`, in `steps/`. `ModelFolder.commit` (`model/folder.py`)
  writes the revision with `model/saving.py`.
- `mucil predict`: `cli/answers.py` calls `Learner.predict`. `ModelFolder.read` opens the current revision, and
  `answering.py` calls the encoder, the method's `forward` and `model/status.py`. `predicting.py` streams the answers,
  and `files/answer_files/` writes them to a file.

An edit takes only `solve` and `calibrate`. A benchmark shares `model/step.py` with `solve`.
"""
