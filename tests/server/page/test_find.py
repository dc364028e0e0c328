"""Find, in real browsers."""

import re

import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.server.page.acts import confirm, go, overflow, press, screen, told

pytestmark = pytest.mark.slow


def search(page, phrase):
    page.get_by_label("A phrase").fill(phrase)
    page.keyboard.press("Enter")


def test_every_result_is_counted_and_can_be_reached_after_a_reload_in_the_search(visit, learner, site, tmp_path):
    site.start().upload([tiny.write_image(tmp_path / f"{it}.png", seed=900 + it) for it in range(50)])
    may_go_on = site.hold("find")
    page = visit("find")
    search(page, "warm")
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.reload()
    may_go_on.set()
    count = screen(page).get_by_role("status").filter(has_text="is seen in")
    expect(count).to_have_text(re.compile(r"“warm” is seen in \d+ of 80 photos"))
    seen = sum(it["seen"] for it in site.client.get("/api/find").json()["rows"])
    tab, size = max([("Seen", seen), ("Not seen", 80 - seen)], key=lambda it: it[1])
    press(page, f"{tab} · {size}")
    page.get_by_role("listbox", name="Results").press("End")
    expect(screen(page).locator(f".tile[aria-posinset='{size}']")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(screen(page).locator(".verdict")).to_be_visible()

    phone = visit("find", width=360)
    expect(screen(phone)).to_contain_text(f"is seen in {seen} of 80 photos")
    assert overflow(phone) == 0


def test_a_part_is_checked_before_the_clicks_which_are_kept_and_change_only_what_was_said(visit, learner):
    learner.edit(concepts={"red": ["a red wing", "purple colour"], "blue": ["blue colour", "a long wing"]})
    page = visit("find")
    search(page, "purple colour")
    expect(screen(page)).to_contain_text("is seen in")
    screen(page).get_by_role("link", name="Teach a part").click()
    part, changed, frame = (
        page.get_by_label("The part, such as"),
        screen(page).locator(".chip"),
        screen(page).locator(".framed"),
    )
    expect(part).to_have_value("purple colour")
    expect(changed).to_have_text(["purple colour"])
    expect(frame.locator("img")).to_have_js_property("complete", True)
    assert frame.bounding_box()["width"] > 300
    part.fill("colour")
    expect(screen(page)).to_contain_text("'colour' is not a part.")
    frame.click()
    expect(page.locator(".bar")).to_contain_text("0 photos marked")
    part.fill("beak")
    expect(screen(page)).to_contain_text("No concept changes.")

    part.fill("wing")
    expect(changed).to_have_count(2)
    frame.click(position={"x": 30, "y": 40})
    press(page, "Next photo")
    frame.press("ArrowRight")
    go(page, "Classes")
    page.reload()
    go(page, "Find")
    screen(page).get_by_role("link", name="Teach a part").click()
    expect(part).to_have_value("wing")
    expect(page.locator(".bar")).to_contain_text("2 photos marked")
    expect(changed).to_have_count(2)
    page.get_by_role("button", name="Teach this part").dblclick()
    told(page, "Learned where 'wing' is from 2 photos")
    assert sorted(learner.history[-1]["events"][0]["concepts"]) == ["a long wing", "a red wing"]
    expect(screen(page)).to_contain_text("“wing” is seen in")
    expect(page.get_by_role("alert")).to_have_count(0)

    go(page, "Classes")
    page.get_by_role("button", name="Undo:").click()
    confirm(page, "Undo")
    told(page, "Undid")
    go(page, "Find")
    expect(screen(page)).to_contain_text("What it found for “wing” no longer holds.")
    expect(screen(page).locator(".tile")).to_have_count(0)
