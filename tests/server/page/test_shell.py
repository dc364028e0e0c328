"""What all the screens share: stale views, jobs, a lost server, notices, Undo, the token, and narrow windows."""

import re
import webbrowser

import pytest
from playwright.sync_api import expect

from mucil_jax.server import inviting
from tests.server.page.acts import choose, confirm, doze, go, group, overflow, press, screen, selected, tiles, told
from tests.server.page.photos import write_season

pytestmark = pytest.mark.slow

STALE = "Nothing was changed, because the model had changed since you looked."


def test_a_stale_view_changes_nothing_and_is_renewed(visit, site, learner, tmp_path):
    site.start(inbox=write_season(tmp_path / "season", red=4, blue=3))
    old, new = visit("inbox"), visit("inbox")
    expect(tiles(old)).to_have_count(7)
    press(old, "Sort")
    group(old, "red")
    doze(old)
    group(new, "red")
    tiles(new).first.click()
    new.keyboard.type("lgreen\n")
    told(new, "Learned 1 image")
    press(old, "Accept all 4 as red")
    told(old, re.compile(f"{STALE}.*Learned 1 image"))
    expect(old.get_by_role("button", name="Accept all 3 as red")).to_be_visible()

    group(old, "blue")
    learner.edit(remove=["blue"])
    press(old, "Accept all 3 as blue")
    told(old, "Removed the class 'blue'")
    assert "blue" not in learner.classes

    press(new, re.compile("^Undo: Removed the class 'blue'"))
    learner.edit(rename={"white": "pale"})
    confirm(new, "Undo")
    told(new, STALE)
    assert (learner.revision, "pale" in learner.classes) == (4, True)


def test_a_lesson_outlives_a_reload_and_a_restart_and_can_be_cancelled(visit, site, learner, tmp_path):
    may_learn = site.hold("learn")
    page = visit("inbox")
    choose(page, write_season(tmp_path / "season", red=3))
    group(page, "red")
    press(page, "Accept all 3 as red")
    bar = page.get_by_role("progressbar", name="Learning")
    expect(bar).to_be_visible()
    page.reload()
    press(page, "Cancel")
    told(page, "Cancelled")
    assert learner.revision == 1

    press(page, "Accept all 3 as red")
    expect(bar).to_be_visible()
    tiles(page).first.click()
    press(page, "Delete 1")
    confirm(page, "Delete")
    expect(page.locator(".notice.error")).to_be_visible()
    site.stop()
    expect(page.locator(".offline")).to_contain_text("The server cannot be reached")
    site.start(token="another")
    expect(page.locator(".offline")).to_contain_text("This server needs its token.")
    site.stop()
    site.start()
    expect(bar).to_be_visible()
    expect(selected(page)).to_have_text("1 photo selected")
    may_learn.set()
    told(page, "Learned 3 images")


def test_labelling_goes_on_during_a_lesson_and_accepting_leaves_those_labels_alone(visit, site, learner, tmp_path):
    site.start(inbox=write_season(tmp_path / "season", red=4))
    may_learn = site.hold("learn")
    page = visit("inbox")
    press(page, "Sort")
    group(page, "red")
    tiles(page).first.click()
    page.keyboard.type("lgreen\n")
    expect(page.get_by_role("progressbar", name="Learning")).to_be_visible()
    press(page, "Accept all 3 as red")
    expect(page.get_by_role("progressbar", name="Waiting")).to_be_visible()
    may_learn.set()
    told(page, "Learned 3 images")
    assert sorted(it.label for it in learner.photos if "cam_red" in it.path) == ["green", "red", "red", "red"]


def test_warnings_stay_and_undo_and_redo_name_their_change_on_any_screen(visit, learner, tmp_path):
    (write_season(tmp_path / "season", red=2) / "broken.png").write_text("no image")
    page = visit("inbox")
    expect(page.get_by_role("button", name="Nothing to undo")).to_be_disabled()
    choose(page, tmp_path / "season")
    group(page, "red")
    press(page, "Accept all 2 as red")
    told(page, "Learned 2 images")
    expect(page.get_by_role("button", name=re.compile(r"Messages, \d new"))).to_be_visible()

    go(page, "Review")
    press(page, re.compile("^Undo: Learned 2 images"))
    expect(page.get_by_role("dialog")).to_contain_text("Learned 2 images")
    confirm(page, "Undo")
    told(page, "Undid revision 2")
    page.reload()
    press(page, re.compile("^Redo: Learned 2 images"))
    confirm(page, "Redo")
    expect(page.get_by_role("button", name="Nothing to redo")).to_be_disabled()
    assert learner.revision == 2
    press(page, "Messages")
    expect(page.get_by_role("dialog")).to_contain_text("broken.png")


def test_a_phone_with_big_text_shows_everything_and_covers_nothing(visit, site, learner, tmp_path):
    learner.edit(rename={"red": "Vermilion_Flycatcher"})
    site.start(inbox=write_season(tmp_path / "season", red=3))
    page = visit("inbox", width=360, height=740)
    page.evaluate("document.documentElement.style.fontSize = '150%'")
    expect(tiles(page)).to_have_count(3)
    press(page, "Sort")
    page.get_by_label("Group", exact=True).select_option(label="Vermilion Flycatcher (3)")
    tiles(page).first.click()
    site.client.result("/api/edit", rename={"white": "pale"})
    notice = page.locator(".notice", has_text="Renamed").bounding_box()
    assert notice["y"] + notice["height"] <= page.get_by_role("region", name="Actions").bounding_box()["y"]
    assert overflow(page) == 0
    press(page, "Clear the selection")
    for name in ("Teach", "Try", "Review", "Audit", "Find", "Classes"):
        go(page, name)
        expect(page.get_by_role("heading", level=1)).to_contain_text(name)
        assert overflow(page) == 0, name
    expect(page.get_by_role("navigation").get_by_role("link", name="Classes")).to_be_in_viewport(ratio=0.99)
    assert "_" not in screen(page).locator(".class-cards").inner_text()


def test_a_browser_that_was_opened_with_the_token_stays_in_and_its_cookie_is_not_enough(
    browser, site, learner, monkeypatch
):
    client = site.start(token="k3+Zx/9a&Q==", is_read_only=True)
    with browser.new_context() as context:
        page = context.new_page()
        monkeypatch.setattr(webbrowser, "open", page.goto)
        with inviting.browser_at(f"{client.address}/", "k3+Zx/9a&Q=="):
            expect(page).to_have_url(f"{client.address}/#try")
        later = context.new_page()
        later.goto(f"{client.address}/#classes/red")
        expect(tiles(later).first.locator("img")).to_have_js_property("naturalWidth", 8)
        expect(later.get_by_role("button", name=re.compile("Rename|undo"))).to_have_count(0)
        cookies = {it["name"]: it["value"] for it in context.cookies()}
    assert [client.get(path, cookies=cookies).status_code for path in ("/", "/api/photos")] == [200, 401]


def test_a_change_in_the_middle_of_a_refresh_never_pairs_the_new_model_with_old_groups(visit, site, learner, tmp_path):
    site.start(inbox=write_season(tmp_path / "season", blue=3))
    site.client.settled()
    site.client.result("/api/sort")
    page = visit("inbox")
    group(page, "blue")
    doze(page)
    learner.edit(rename={"white": "pale"})
    held = []
    page.route("**/api/model", lambda route: held.append(route), times=1)
    with page.expect_response("**/api/inbox"), page.expect_request("**/api/model"):
        page.evaluate("() => { window.reading = import('./page/core/store.js').then((it) => it.refresh()) }")
    learner.edit(remove=["blue"])
    page.evaluate("0")  # Lets the route's handler run.
    held[0].continue_()
    page.evaluate("window.reading")
    assert page.get_by_role("button", name="Accept all 3 as blue").count() == 0
