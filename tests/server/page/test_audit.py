"""Audit, in real browsers."""

import pytest
from PIL import Image
from playwright.sync_api import expect

from mucil_jax.learner import boxes
from tests import tiny
from tests.server.page.acts import MARKUP, confirm, go, overflow, press, screen, told

pytestmark = pytest.mark.slow


def test_a_motif_is_named_and_ignored_by_keyboard_with_the_score_before_and_after(visit, learner):
    rows = learner.audit()
    motif = next(it.motif for it in rows if it.kind == "part")
    before = learner.evaluate().accuracy
    other = visit(f"audit/{motif}", width=360)  # First, so that the window which gets the keys is in front.
    page = visit(f"audit/{motif}")
    row = page.locator(f"#motif-{motif}")
    expect(row).to_be_focused()
    expect(screen(page).locator(".motif")).to_have_count(len(rows))
    expect(row.locator(".crops img").first).to_have_js_property("naturalWidth", 240)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.type(f"{MARKUP}\n")
    expect(row.get_by_role("heading")).to_have_text(MARKUP)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("dialog").get_by_role("button", name="Ignore").press("Enter")
    expect(page.locator("#ignored")).to_be_focused()
    expect(row).to_have_count(0)
    page.keyboard.press("Tab")
    expect(page.locator("#ignored").get_by_role("button", name="Undo")).to_be_focused()

    expect(screen(other)).to_contain_text(f"Motif {motif} is not listed.")
    expect(other.locator("#ignored h3")).to_contain_text(MARKUP)
    expect(other.locator(".before-after")).to_have_text(f"Score{before:.0%} to {learner.evaluate().accuracy:.0%}")
    assert overflow(other) == 0
    expect(page.locator("#ignored").get_by_role("button", name="Undo")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(row).to_be_visible()
    expect(other.locator("#ignored")).to_have_count(0)
    assert learner.ignored == []


def test_a_stale_view_ignores_nothing_and_a_failed_audit_can_be_tried_again(visit, learner):
    motif = next(it.motif for it in learner.audit() if it.kind == "part")
    page = visit("teach")
    page.route("**/api/audit", lambda route: route.abort(), times=1)
    go(page, "Audit")
    press(screen(page), "Try again")
    press(page, f"Ignore motif {motif}")
    expect(page.get_by_role("dialog")).to_be_visible()
    learner.edit(rename={"white": "snow"})
    confirm(page, "Ignore")
    told(page, "Nothing was changed")
    expect(screen(page).get_by_role("heading", name="snow")).to_be_visible()
    assert learner.ignored == []

    page.route("**/api/audit", lambda _: None)  # The rows stay those of the earlier model.
    learner.undo()
    expect(page.get_by_role("button", name=f"Ignore motif {motif}", exact=True)).to_be_disabled()


def test_boxes_are_drawn_by_pointer_and_keyboard_outlast_a_reload_and_are_sent_in_pixels(
    visit, learner, site, tmp_path, monkeypatch
):
    Image.new("RGB", (2000, 1000), tiny.COLOURS["red"]).save(photo := tmp_path / "wide.png")
    own = site.start().upload([photo]).json()[0]["id"]
    may_go_on = site.hold("edit")
    page = visit(f"try/{own}")
    screen(page).get_by_role("link", name="Box something to ignore").click()
    expect(screen(page).locator(".framed img")).to_have_js_property("naturalWidth", 1200)
    frame = screen(page).locator(".framed").bounding_box()
    assert frame["width"] > 600

    def drag(*points):
        for (x, y), then in zip(points, (page.mouse.down, page.mouse.up), strict=True):
            page.mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"], steps=3)
            then()

    drag((0.9, 0.9), (0.9, 0.9))  # A mere click.
    drag((0.3, 0.4), (0.1, 0.2))
    drag((0.2, 0.3), (0.4, 0.3))  # This moves it.
    page.get_by_role("button", name="Add a box").press("Enter")
    for key in ("Delete", "Enter", "ArrowDown", "ArrowDown", "Shift+ArrowRight"):
        page.keyboard.press(key)
    page.reload()
    expect(page.locator(".bar")).to_contain_text("2 boxes in 1 photo")
    page.route("**/api/edit", lambda route: route.abort(), times=1)
    press(page, "Ignore what is boxed")
    told(page, "cannot be reached")

    sent = []
    encoded = boxes.encoded
    monkeypatch.setattr(boxes, "encoded", lambda rows, components: sent.extend(rows) or encoded(rows, components))
    press(page, "Ignore what is boxed")
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.reload()
    may_go_on.set()
    expect(page.locator("#ignored")).to_contain_text("What was boxed in 1 photo")
    assert [edge for row in sent for edge in row[1:]] == pytest.approx(
        [600, 200, 1000, 400, 800, 440, 1240, 640], abs=6
    )
    screen(page).get_by_role("link", name="Box something to ignore").click()
    expect(page.locator(".bar")).to_have_text("No box yet.")


@pytest.mark.parametrize("browser", ["chromium"], indirect=True)  # Only it can be told of a finger's movement.
def test_a_finger_draws_a_box_and_does_not_scroll(visit, learner):
    page = visit("audit/box", width=360, height=640)
    frame = screen(page).locator(".framed")
    expect(frame.locator("img")).to_have_js_property("complete", True)
    box = frame.bounding_box()
    session = page.context.new_cdp_session(page)
    for kind, offset in (("touchStart", 120), ("touchMove", 80), ("touchMove", 30)):
        points = [{"x": box["x"] + offset, "y": box["y"] + offset}]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator(".bar")).to_contain_text("1 box in 1 photo")
    assert frame.locator(".drawn").bounding_box()["width"] == pytest.approx(90, abs=2)
    assert (page.evaluate("scrollY"), overflow(page)) == (0, 0)


def test_of_many_classes_some_show_at_first_and_any_can_be_reached(visit, learner):
    rows = [
        {"label": f"class {it}", "motif": it, "name": None, "share": 1, "examples": [], "kind": "part", "looks": []}
        for it in range(1, 71)
    ]
    page = visit("teach")
    page.route("**/api/audit", lambda route: route.fulfill(json=rows))
    page.evaluate("location.hash = 'audit/70'")
    expect(page.locator("#motif-70")).to_be_focused()
    expect(screen(page).locator(".motif")).to_have_count(31)
    press(page, "Show more of the 70 classes")
    expect(page.locator("#motif-31")).to_be_focused()
    page.get_by_label("Find a class").fill("class 65")
    expect(screen(page).locator(".motif h3")).to_have_text(["Motif 65"])
