"""From `predict` to a photo manager or Timelapse, and from a photo manager back to `learn` and `evaluate`."""

import pytest

from mucil_jax import InputError
from mucil_jax.files.xmp import Packet
from mucil_jax.files.xmp_keywords import guessed
from mucil_jax.learner.answering import Answerer
from tests import tiny
from tests.files.test_xmp import flat
from tests.folders import snapshot


def guesses(photo):
    return guessed(Packet(photo.with_name(f"{photo.name}.xmp").read_bytes(), photo))


@pytest.fixture
def card(tmp_path):
    """Three new photos in one folder: two red and a blue."""
    colours = [tiny.COLOURS[name] for name in ("red", "red", "blue")]
    return [tiny.write_image(tmp_path / f"card/{at}.png", it, 900 + at) for at, it in enumerate(colours)]


def test_guesses_go_out_and_only_peoples_keywords_come_back(copied, mucil, card):
    pixels = [it.read_bytes() for it in card]
    assert mucil("predict", "model", "card", "--xmp") == mucil("predict", "model", "card")
    assert list(map(guesses, card)) == [["red"], ["red"], ["blue"]]
    assert [it.read_bytes() for it in card] == pixels
    for command in ("learn", "evaluate"):
        assert "3 images with only a model's guess" in mucil(command, "model", "card", "--layout", "xmp", status=1)

    sidecars = [it.with_suffix(".png.xmp") for it in card]
    sidecars[0].write_text(flat("red (mucil guess)", "red"))
    sidecars[1].write_text(flat("red (mucil guess)", "green"))
    score = copied.evaluate(card[0].parent, layout="xmp")
    assert (score.images, score.accuracy) == (2, 0.5)

    def learned():
        copied.learn(card[0].parent, layout="xmp")
        return [it.label for it in copied.photos if "card" in it.path]

    assert learned() == ["red", "green"]
    sidecars[1].write_text(flat("red"))
    assert learned() == ["red", "red"]
    copied.edit(rename={"blue": "navy/<ink>"})
    copied.predict(card, xmp=True)
    assert list(map(guesses, card)) == [[], [], ["navy/<ink>"]]


def test_what_cannot_get_a_sidecar_is_refused_before_any_photo_is_encoded(copied, card, monkeypatch):
    monkeypatch.delattr(Answerer, "_reading")
    with pytest.raises(InputError, match="image 1 is in memory"):
        copied.predict([card[0], card[1].read_bytes()], xmp=True)
    for photo in card[1:]:
        photo.with_suffix(".xmp").write_text("<x:xmpmeta")
    before = snapshot(card[0].parent)
    with pytest.raises(InputError, match=r"1\.xmp cannot be parsed.* The same goes for '.*2\.xmp'"):
        copied.predict(card, xmp=True)
    assert snapshot(card[0].parent) == before
