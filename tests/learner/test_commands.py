import csv
import io
import json
import subprocess
import sys

import pytest

from tests import tiny

NAME = "=SUM(1) [b]\x1b[31m$x$"


def test_the_commands_in_turn(mucil, colours, encoders, tmp_path):
    flags = [f"--config.{key}={value}" for key, value in tiny.learner_settings(encoders).items()]
    printed = mucil("learn", "model", colours, "--concepts", colours / "concepts.json", *flags)
    assert "Learned 30 images of 5 classes." in printed
    assert "Accuracy 1.000 and mean recall 1.000, on 30 images." in printed
    assert "The model is at revision 2." in mucil("edit", "model", "--rename", "red", NAME)

    image = colours / "test" / "red" / "00.png"
    (answer,) = json.loads(mucil("predict", "model", image, "--format=json"))
    assert (answer["path"], answer["label"], answer["revision"]) == (str(image), NAME, 2)
    assert set(answer["concepts"]) == {"reddish", "warm"}
    assert "=SUM(1) [b]\\x1b[31m$x$" in mucil("predict", "model", image.parent)
    rows = list(csv.DictReader(io.StringIO(mucil("predict", "model", colours / "test", "--format=csv"))))
    assert len(rows) == 15
    assert [row["label"][:7] for row in rows if "/red/" in row["path"]] == ["'=SUM(1"] * 3

    printed = mucil("explain", "model", image, "--off=warm", "--out=why.svg")
    assert all(
        part in printed for part in ("Runner-up: ", "only typical", "After the intervention", "Nearest training")
    )
    assert json.loads(mucil("explain", "model", image, "--format=json"))["answer"] == answer
    assert json.loads(mucil("evaluate", "model", colours, "--format=json"))["classes"][NAME]["images"] == 3
    assert "Not scored: 30 images, learned by the model." in mucil("evaluate", "model", colours / "train")

    assert "Undid revision 2: Renamed 'red'" in mucil("edit", "model", "--undo")
    assert "undone:" in mucil("info", "model")
    header = json.loads((tmp_path / "model" / "model.json").read_text())
    header["history"][0] = {"revision": 1}
    (tmp_path / "model" / "model.json").write_text(json.dumps(header))
    assert "\nRevision 1:\n" in mucil("info", "model")
    (tmp_path / "lists.json").write_text(mucil("info", "model", "--concepts"))
    assert "Nothing has changed" in mucil("edit", "model", "--concepts=lists.json")
    (tmp_path / "answers.csv").write_text(mucil("predict", "model", colours / "test", "--format=csv"))
    assert "Learned 15 images of 5 classes." in mucil("learn", "model", "answers.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "nowhere", "colours"], "There is no model in"),
        (["predict", "model", "gone.png"], "gone.png: No such file"),
        (["learn", "model", "nowhere"], "Cannot read nowhere"),
        (["learn", "other", "colours", "--method=ridge_cbm"], "name it with --concepts."),
        (["learn", "model", "colours/train/red"], "no class folders"),
        (["learn", "model", "colours", "--method=mucil"], "method is ridge_cbm, and cannot change"),
        (["learn", "other", "colours", "--config.data.num_classes=2"], "a setting of benchmarks"),
        (["edit", "model"], "Give --undo alone"),
        (["edit", "model", "--undo"], "nothing to undo"),
    ],
)
def test_mistakes(mucil, copied, colours, tmp_path, arguments, message):
    assert message in mucil(*arguments, status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["colours", "model"]


@pytest.mark.slow
def test_predicting_imports_nothing_that_is_slow_and_needless(taught, colours, tmp_path):
    program = "import sys; from mucil_jax.cli.commands import main; main(); print(*sys.modules)"
    command = [sys.executable, "-c", program, "predict", tmp_path / "model", colours / "test" / "red"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "red" in printed
    assert {"transformers", "matplotlib", "openpyxl"}.isdisjoint(printed)
