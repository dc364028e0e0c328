"""Learning a folder that `sort` has filled, after a person has worked in it."""

import shutil

from tests import tiny


def test_a_guess_stays_one_in_a_renamed_class_and_a_raw_file_left_alone_is_passed_over(copied, tmp_path, log):
    card = tmp_path / "card"
    out = tmp_path / "out"
    first, _ = (tiny.write_image(card / f"{seed}.png", tiny.COLOURS["red"], seed) for seed in (701, 702))
    (card / "702.CR3").write_text("raw")
    copied.sort(card, out)
    copied.learn([first], ["green"])
    copied.edit(rename={"red": "crimson"})
    (out / "red").rename(out / "crimson")
    (out / "blue").mkdir()
    shutil.move(out / "crimson" / "702.png", out / "blue")
    copied.learn(out)
    assert [it.label for it in copied.photos[-2:]] == ["green", "blue"]
    assert f"Leaving out 1 file that cannot be decoded: '{out}/crimson/702.CR3'." in log.text
