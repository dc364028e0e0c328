"""The Review and Classes screens."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests.server.page.acts import MARKUP, choose, confirm, go, group, press, saved, screen, selected, tiles, told
from tests.server.page.photos import write_season

pytestmark = pytest.mark.slow


def test_a_wrong_label_is_mended_and_a_kept_one_stays_kept_in_every_browser(visit, learner, colours):
    wrong = sorted(colours.glob("test/red/*"))[:2]
    learner.learn(wrong, ["blue", "green"])
    page = visit("review")
    first, second = (tiles(page).filter(has_text="test/red").filter(has_text=it.name) for it in wrong)
    expect(first).to_contain_text(re.compile("Labelled blue.*Perhaps red"))
    first.click()
    expect(page.get_by_role("button", name="Take 1 suggestion")).to_be_visible()
    page.keyboard.press("s")
    told(page, "from 'blue' to 'red'.")
    expect(first).to_have_count(0)
    second.click()
    expect(selected(page)).to_have_text("1 photo selected")
    press(page, "Keep 1")
    expect(second).to_have_count(0)
    assert [it.label for it in learner.photos if it.path in map(str, wrong)] == ["red", "green"]
    left = [it.path for it in learner.review()]
    assert str(wrong[1]) not in left
    other = visit("review")
    expect(screen(other).get_by_role("heading", level=2)).to_contain_text(f"{len(left)} photo" if left else "Nothing")


def test_a_failed_check_says_so_and_is_tried_again(visit, learner):
    page = visit("classes")
    page.route("**/api/review", lambda it: it.fulfill(status=503, json={"detail": "The disk is full."}), times=1)
    go(page, "Review")
    expect(screen(page)).to_contain_text("The disk is full.")
    press(page, "Try again")
    expect(screen(page)).to_contain_text("Nothing to review")


def test_classes_are_edited(visit, learner):
    page = visit("classes")
    expect(page.locator(".score")).to_have_text(f"{learner.evaluate().accuracy:.0%}")
    dialog = page.get_by_role("dialog")

    def act(name, action):
        go(page, "Classes")
        page.locator(".class", has=page.get_by_role("heading", name=name, exact=True)).click()
        press(page, action)

    act("red", "Rename")
    dialog.get_by_role("textbox").fill(MARKUP)
    confirm(page, "Rename")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    page.evaluate("location.hash = 'classes/red'")
    expect(screen(page)).to_contain_text("There is no class called red")
    act("green", "Merge")
    dialog.get_by_role("combobox").select_option("blue")
    confirm(page, "Merge")
    expect(tiles(page)).to_have_count(12)
    act("white", "Concepts")
    dialog.get_by_role("textbox").fill(" ")
    confirm(page, "Save")
    expect(dialog).to_contain_text("Remove all its concepts?")
    confirm(page, "Cancel")
    press(page, "Concepts")
    dialog.get_by_role("textbox").fill("pale\nbright")
    confirm(page, "Save")
    expect(screen(page).locator(".chip")).to_have_count(2)
    act("yellow", "Remove")
    confirm(page, "Remove")
    told(page, "Removed the class 'yellow'")
    press(page, "Free a former name")
    dialog.get_by_role("textbox").fill("red")
    confirm(page, "Free")
    expect(page.locator(".history li").first).to_contain_text("Released")
    assert list(learner.classes) == ["blue", MARKUP, "white"]
    assert set(learner.classes["white"]) == {"pale", "bright"}


def test_the_model_is_exported_and_deleted_uploads_are_gone(visit, learner, tmp_path):
    page = visit("inbox")
    choose(page, write_season(tmp_path / "season", red=2, blue=1))
    group(page, "red")
    press(page, "Accept all 2 as red")
    told(page, "Learned 2 images")
    go(page, "Classes")
    for text, name in (("Download the model", "model.onnx"), ("Download a small one", "model-int8.onnx")):
        given, content = saved(page, text)
        assert given == name
        assert "yellow" in str(onnx.load_from_string(content).metadata_props)
    page.get_by_text("Run it in a browser").click()
    expect(page.get_by_text("examples/browser")).to_be_visible()

    page.get_by_role("link", name=re.compile("^red")).click()
    uploaded = tiles(page).filter(has_text="cam_red").or_(tiles(page).filter(has_text=re.compile(r"000\d\.png")))
    expect(uploaded.first.locator("img")).to_have_js_property("naturalWidth", 8)
    page.go_back()
    press(page, "Delete 3 uploads")
    expect(page.get_by_role("dialog")).to_contain_text("Not learned yet: 1.")
    confirm(page, "Delete")
    told(page, "Deleted 3 uploaded photos.")
    page.go_forward()
    expect(uploaded.locator(".gone")).to_have_count(2)
    page.reload()
    expect(uploaded.locator(".gone")).to_have_count(2)
