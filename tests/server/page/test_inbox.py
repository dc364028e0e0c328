"""The Inbox screen."""

import csv
import re
import zipfile

import pytest
from playwright.sync_api import expect

from mucil_jax import Learner
from tests.learner.test_several_labels import write_photos
from tests.server.page.acts import choose, confirm, go, group, press, screen, selected, tiles, told
from tests.server.page.photos import write_burst, write_season

pytestmark = pytest.mark.slow


def labels_of(site, folder):
    """The classes of the photos whose own paths hold a folder's name."""
    return [it["labels"] for it in site.client.get("/api/photos").json() if folder in it["paths"][0]]


def test_a_folder_is_sorted_named_accepted_and_downloaded_and_reloads_lose_nothing(visit, site, learner, tmp_path):
    may_sort = site.hold("sort")
    page = visit("inbox")
    choose(page, write_season(tmp_path / "season", black=8, red=70))
    expect(page.get_by_role("progressbar", name="Sorting")).to_be_visible()
    page.reload()
    expect(page.get_by_role("progressbar", name="Sorting")).to_be_visible()
    may_sort.set()
    group(page, "New group 1")
    expect(tiles(page).first.locator(".file")).to_have_text(["0000.png", "season/cam_black"])
    with page.expect_response(lambda it: it.request.method == "PUT"):
        page.get_by_label("Name this group").fill("black")

    other = visit("inbox")
    group(other, "New group 1")
    expect(other.get_by_label("Name this group")).to_have_value("black")
    press(other, "Learn 8 photos as a new class")
    told(page, "Added 1 class: 'black'.")
    group(page, "red")
    count = int(screen(page).locator(".panel h2 .quiet").inner_text().split()[0])
    assert count > 60
    page.get_by_role("button", name=f"Accept all {count} as red").dblclick()
    told(page, f"Learned {count} images")
    assert labels_of(site, "cam_red").count(["red"]) == count
    assert learner.revision == 3
    expect(page.locator(".notice.error")).to_have_count(0)

    press(page, "Download")
    files = {}
    for name in ("Table", "Folders", "Sidecars"):
        with page.expect_download() as download:
            page.get_by_role("link", name=re.compile(f"^{name}")).click()
        files[name] = download.value.path()
    rows = {it["path"]: it["label"] for it in csv.DictReader(files["Table"].read_text("utf-8-sig").splitlines())}
    assert rows["season/cam_black/0003.png"] == "black"
    assert "labelled/black/season/cam_black/0003.png" in zipfile.ZipFile(files["Folders"]).namelist()
    assert "season/cam_black/0003.png.xmp" in zipfile.ZipFile(files["Sidecars"]).namelist()


def test_the_keyboard_alone_labels_and_a_new_class_takes_a_choice(visit, site, learner, tmp_path):
    learner.edit(rename={"red": "Brown_Creeper"})
    site.start(inbox=write_season(tmp_path / "season", red=4))
    page = visit("inbox")
    grid = page.get_by_role("listbox", name="All photos")
    expect(tiles(page)).to_have_count(4)
    for _ in range(30):
        if grid.evaluate("(it) => it === document.activeElement"):
            break
        page.keyboard.press("Tab")
    page.keyboard.press("Shift+ArrowRight")
    page.keyboard.press("l")
    page.keyboard.press("Escape")
    expect(grid).to_be_focused()
    expect(selected(page)).to_have_text("2 photos selected")

    page.keyboard.type("lBrown")
    offers = page.get_by_role("listbox", name="Classes").get_by_role("option")
    expect(offers).to_have_text(["Brown Creeper", "New class “Brown”"])
    page.keyboard.press("Enter")
    expect(tiles(page)).to_have_count(2)
    assert labels_of(site, "cam_red") == [["Brown_Creeper"], ["Brown_Creeper"], [], []]

    expect(grid).to_be_focused()
    page.keyboard.type(" lWren")
    page.keyboard.press("Enter")
    expect(offers).to_have_attribute("aria-selected", "true")
    assert "Wren" not in learner.classes
    page.keyboard.press("Enter")
    told(page, "Added 1 class: 'Wren'.")


def test_every_photo_of_many_is_reached_and_the_place_survives_a_change_and_back(visit, site, learner, tmp_path):
    site.start(inbox=write_season(tmp_path / "season", red=600))
    page = visit("inbox")
    grid = page.get_by_role("listbox", name="All photos")
    expect(screen(page).locator(".panel h2")).to_contain_text("600 photos")
    grid.press("End")
    last = tiles(page).filter(has_text="0599.png")
    expect(last).to_be_in_viewport()
    expect(last.locator("img")).to_have_js_property("naturalWidth", 8)
    assert tiles(page).count() < 100
    page.keyboard.press("Space")
    page.keyboard.type("lgre")
    top = page.evaluate("scrollY")

    site.client.result("/api/edit", rename={"white": "pale"})
    expect(page.locator(".notice", has_text="Renamed")).to_be_visible()
    expect(page.get_by_label("Class", exact=True)).to_be_focused()
    for key in ("Escape", "Escape", "Enter"):
        page.keyboard.press(key)
    expect(screen(page)).to_have_id("screen-try")
    page.go_back()
    expect(grid).to_be_focused()
    expect(last).to_have_attribute("aria-selected", "true")
    expect(page.get_by_label("Class", exact=True)).to_have_value("gre")
    assert page.evaluate("scrollY") == top

    page.evaluate("scrollTo(0, scrollY / 2)")
    expect(last).not_to_be_in_viewport()
    page.keyboard.press("Space")
    expect(tiles(page).and_(page.locator(".active[aria-selected=true]"))).to_be_in_viewport()
    page.keyboard.press("a")
    expect(page.get_by_role("button", name="Label 600")).to_be_visible()


def test_photos_are_seen_and_deleted_before_the_first_lesson_and_a_failed_upload_goes_on(visit, site, tmp_path):
    page = visit("inbox")
    posts = []

    def fail_the_second(route):
        posts.extend([route] * (route.request.method == "POST"))
        route.abort() if posts[1:] == [route] else route.continue_()

    page.route("**/api/photos", fail_the_second)
    choose(page, write_season(tmp_path / "season", red=25))
    expect(page.get_by_role("alert")).to_contain_text("5 photos did not arrive.")
    press(page, "Send the rest")
    expect(page.get_by_role("button", name="Select all 25")).to_be_visible()
    press(page, "Add photos")
    page.get_by_role("dialog").locator("[multiple]").set_input_files(tmp_path / "season/cam_red/0024.png")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("progressbar")).to_have_count(0)
    press(page, "Select all 25")
    tiles(page).filter(has_text="0000.png").click()
    press(page, "Delete 24")
    expect(page.get_by_role("dialog")).to_contain_text("Not learned yet: 24.")
    confirm(page, "Delete")
    expect(tiles(page)).to_have_count(1)
    tiles(page).first.dispatch_event("dblclick")  # Firefox's driver would send two single clicks.
    expect(page.get_by_role("dialog").locator("img")).to_have_js_property("naturalWidth", 8)
    assert [it["paths"] for it in site.client.get("/api/photos").json()] == [["season/cam_red/0000.png"]]


def test_a_burst_is_one_item_and_the_photos_to_label_have_reasons(visit, site, learner, tmp_path):
    write_burst(write_season(tmp_path / "season", black=2) / "trap", frames=3)
    site.start(inbox=tmp_path / "season")
    may_choose = site.hold("next")
    page = visit("inbox")
    expect(tiles(page)).to_have_count(3)
    page.get_by_label("Bursts as one").uncheck()
    expect(tiles(page)).to_have_count(5)
    page.get_by_label("Bursts as one").check()
    burst = tiles(page).filter(has_text="3 frames")
    burst.get_by_title("Open").click()
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_count(3)
    confirm(page, "Close")
    burst.click()
    page.get_by_label("Class", exact=True).fill("red")
    press(page, "Label 3")
    told(page, "Learned 3 images")

    page.get_by_role("link", name="All photos").press("ArrowDown")
    page.keyboard.press("Enter")
    press(page, "Choose photos to label")
    expect(page.get_by_role("progressbar", name="Choosing")).to_be_visible()
    page.reload()
    may_choose.set()
    expect(tiles(page).first).to_contain_text("Unlike the learned photos")


def test_the_miss_rate_slides_over_its_curve(visit, site, learner, tmp_path):
    site.start(inbox=write_season(tmp_path / "season", white=6, red=2))
    page = visit("inbox")
    press(page, "Sort")
    group(page, "red")
    page.get_by_role("link", name="Miss rate").click()
    page.get_by_label("Class to set aside").select_option("white")
    press(page, "Set aside")
    expect(screen(page)).to_contain_text("Too few photos are learned to promise 1%")
    page.get_by_role("slider", name="Miss rate").press("End")
    promised = screen(page).locator(".facts strong").last.inner_text()
    assert learner.evaluate().set_aside.miss_rate == 0.01
    press(page, "Use 30%")
    group(page, "Set aside")
    expect(screen(page).locator(".panel h2 .quiet")).to_have_text(promised)
    assert learner.evaluate().set_aside.miss_rate == 0.3


def test_a_photo_gets_several_classes_or_none_and_loses_none_unasked(visit, site, tmp_path):
    learner = Learner(tmp_path / "model", site.settings | {"options.about": "a colour"})
    train = write_photos(tmp_path / "train", 6, seed=0)
    learner.learn(list(train), [list(it) for it in train.values()], multi_label=True)
    page = visit("inbox")
    choose(page, [list(write_photos(tmp_path / "new", 1, seed=1))[4]])
    group(page, "green")
    press(page, re.compile(r"Accept 1 as (red \+ green|green \+ red)"))
    told(page, "Learned 1 image of 2 classes.")

    choose(page, write_season(tmp_path / "season", black=2))
    expect(page.get_by_role("button", name="Sort again")).to_have_attribute("aria-disabled", "false")
    group(page, "All photos")
    tiles(page).filter(has_text="0000.png").click()
    page.keyboard.type("lred\nblu\n")
    press(page, "Label 1")
    expect(tiles(page)).to_have_count(1)
    tiles(page).click()
    press(page, "No class in 1")
    expect(screen(page)).to_contain_text("The inbox is empty")
    assert [sorted(it) for it in labels_of(site, "cam_black")] == [["blue", "red"], []]

    go(page, "Classes")
    page.get_by_role("link", name=re.compile("^no class")).click()
    expect(tiles(page).filter(has_text="cam_black")).to_have_count(1)
    page.evaluate("location.hash = 'classes/blue'")
    tiles(page).filter(has_text="0000.png").filter(has_text="cam_black").click()
    page.keyboard.type("lgreen\n\n")
    expect(page.get_by_role("dialog")).to_contain_text("Replace the classes of 1 photo?")


def test_a_drop_says_which_of_its_files_do_not_come_into_the_inbox(visit, learner, colours, tmp_path):
    (video := tmp_path / "IMG_0002.MP4").write_bytes(b"a video")
    page = visit("inbox")
    choose(page, [colours / "train/red/00.png", video])
    told(page, "Learned already, and so under Classes: 1 photo.")
    told(page, re.compile("Left out 1 video.*IMG_0002.MP4"))
