"""Try, in real browsers."""

import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from mucil_jax import Learner
from tests import tiny
from tests.server.page.acts import choose, go, overflow, press, screen, told

pytestmark = pytest.mark.slow


def title(page):
    return screen(page).locator(".verdict h2")


def test_the_evidence_is_shown_beside_the_runner_ups_and_leads_to_its_motif(visit, learner, site, colours):
    photo = colours / "test/green/00.png"
    found = learner.explain(photo)
    site.start(is_read_only=True)
    page = visit("try")
    choose(page, [photo])
    expect(title(page)).to_have_text("green")
    own, rival = screen(page).locator(".side").all()
    expect(own.locator(".share")).to_have_text([f"{it.share:.0%}" for it in found.evidence])
    expect(rival.get_by_role("heading")).to_have_text(found.answer.runner_up)
    expect(rival.locator(".share")).to_have_text([f"{it.share:.0%}" for it in found.runner_up_evidence])
    expect(own.get_by_alt_text("A place like it").first).to_be_visible()
    rival.locator(".reason .lighter").first.press("Enter")
    expect(screen(page).locator("figcaption")).to_contain_text(f"of the votes for {found.answer.runner_up}")
    expect(screen(page).get_by_role("heading", name="Or pick one")).to_be_visible()

    motif = next(it.motif for it in found.evidence if it.kind == "part")
    own.get_by_role("link", name=f"Audit motif {motif}").first.press("Enter")
    expect(page.locator(f"#motif-{motif}")).to_be_focused()
    expect(screen(page).get_by_role("button", name=re.compile("Ignore|Name"))).to_have_count(0)
    page.go_back()
    expect(title(page)).to_have_text("green")


def test_switches_keep_their_place_and_the_first_answer_and_go_back_if_they_fail(visit, learner, colours):
    photo = colours / "test/green/00.png"
    page = visit("try")
    choose(page, [photo])
    switch = screen(page).locator(".side").first.get_by_role("button", name="What if without").first
    name = switch.get_attribute("aria-label").removeprefix("What if without ")
    page.route("**/api/explain", lambda route: route.abort(), times=1)
    switch.click()
    told(page, "cannot be reached")
    expect(switch).to_have_attribute("aria-pressed", "false")
    expect(page.locator(".bar")).to_have_count(0)

    switch.hover()
    place = switch.bounding_box()
    page.mouse.click(place["x"] + 5, place["y"] + 5)
    found = learner.explain(photo, off=[name])
    first, after = (next(f"{label} {it:.0%}" for label, it in own.items()) for own in (found.before, found.after))
    expect(page.locator(".bar strong")).to_have_text([first, after])
    expect(page.locator(".bar .badge")).to_have_text(screen(page).locator(".verdict .badge").inner_text())
    expect(title(page)).to_have_text("green")
    assert switch.bounding_box() == pytest.approx(place, abs=1)
    press(page, "Reset")
    expect(switch).to_have_attribute("aria-pressed", "false")
    expect(page.locator(".bar")).to_have_count(0)


def test_a_photo_of_no_known_class_leads_with_that_even_upright_on_a_phone(visit, learner, tmp_path):
    Image.new("RGB", (300, 900), (10, 10, 10)).save(photo := tmp_path / "black.png")
    assert learner.predict(photo)[0].status == "unfamiliar"
    (bad := tmp_path / "bad.png").write_text("no image")
    page = visit("try", width=360, height=640)
    choose(page, [bad])
    told(page, "bad.png")
    go(page, "Teach")
    go(page, "Try")
    expect(screen(page)).to_contain_text("Drop a photo here")
    expect(page.get_by_role("alert")).to_have_count(0)

    choose(page, [photo])
    expect(title(page)).to_have_text("No known class")
    expect(screen(page).locator(".subject")).not_to_contain_text("%")
    for shown in (".verdict", ".framed"):
        expect(screen(page).locator(shown)).to_be_in_viewport(ratio=0.99)
    assert overflow(page) == 0


def test_several_labels_show_as_boxes(visit, site, tmp_path):
    def scene(name, left, right):
        picture = Image.new("RGB", (32, 32), tiny.COLOURS[right])
        picture.paste(tiny.COLOURS[left], (0, 0, 16, 32))
        picture.paste(Image.open(tiny.write_image(tmp_path / "noise.png", tiny.COLOURS[left], len(photos))))
        picture.save(tmp_path / name)
        return tmp_path / name

    photos = {}
    for pair in [("red", "red"), ("blue", "blue"), ("red", "blue"), ("green", "green")] * 4:
        photos[scene(f"{len(photos)}.png", *pair)] = sorted(set(pair) - {"green"})
    Learner(tmp_path / "model", site.settings).learn(list(photos), list(photos.values()), multi_label=True)
    page = visit("try")
    choose(page, [scene("both.png", "red", "blue")])
    expect(title(page)).to_have_text(re.compile(r"red \+ blue|blue \+ red"))
    for label in ("red", "blue"):
        expect(screen(page).locator(".outline", has_text=label)).to_be_visible()
        expect(screen(page).locator(".side:not(.rival) h3", has_text=label)).to_be_visible()
    choose(page, [scene("none.png", "green", "green")])
    expect(title(page)).to_have_text("No class is present")


def test_another_methods_reasons_are_apart_for_each_side_and_weighted(visit, site, colours, tmp_path):
    learner = Learner(tmp_path / "model", site.settings | {"method": "grounded_cbm"})
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    found = learner.explain(photo := colours / "test/green/00.png")
    assert found.supporting
    page = visit("try")
    choose(page, [photo])
    expect(screen(page).locator(".side h3")).to_have_text(list(found.before))
    for side, effects in zip(screen(page).locator(".side").all(), (found.supporting, found.opposing), strict=True):
        expect(side.locator(".lighter")).to_have_text([name for it in effects for name in it.concepts])
        expect(side.locator(".reason > small")).to_contain_text(
            [f"Weight {abs(it.contribution):.2f}" for it in effects]
        )
    screen(page).locator(".lighter").first.click()
    expect(screen(page).locator(".veil canvas")).to_be_visible()
    go(page, "Audit")
    expect(screen(page)).to_contain_text("This model has no motifs to audit")
