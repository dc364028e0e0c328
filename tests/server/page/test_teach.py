"""Teach, in real browsers."""

import os
import shutil
import time

import pytest
from PIL import Image
from playwright.sync_api import expect

from mucil_jax import Learner
from tests import tiny
from tests.server.page.acts import MARKUP, choose, confirm, go, overflow, press, screen, tiles, told

pytestmark = pytest.mark.slow


def write(root, counts):
    """Writes some photos into each of some folders, all different."""
    for at, (folder, count) in enumerate(counts.items()):
        for number in range(count):
            tiny.write_image(
                root / folder / f"{number:02d}.png", (20 + 60 * at, 20, 120), sum(map(ord, folder)) + number
            )
    return root


def drag(page, folders):
    """Drags folders from the desktop. Only Chromium can be told to, so Firefox chooses their parent."""
    if page.context.browser.browser_type.name != "chromium":
        return choose(page, folders[0].parent)
    box = screen(page).locator(".drop").bounding_box()
    data = {"items": [], "files": list(map(str, folders)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 30, "y": box["y"] + 30, "data": data})
    return None


def names(page):
    return screen(page).get_by_label("Class name")


def expect_names(page, *expected):
    expect(names(page)).to_have_count(len(expected))
    for at, name in enumerate(expected):
        expect(names(page).nth(at)).to_have_value(name)


def expect_ready(page, text):
    expect(page.locator(".bar")).to_contain_text(text)
    expect(page.get_by_role("button", name="Learn", exact=True)).to_be_enabled()


def test_a_first_lesson_is_dragged_in_looked_over_and_learned_from_another_browser(visit, colours, tmp_path):
    folders = [shutil.copytree(colours / "train" / it, tmp_path / "drop" / it) for it in ("blue", "green", "red")]
    (folders[2] / "broken.png").write_text("no image")
    page = visit()
    expect(screen(page)).to_contain_text("Teach your first classes")
    drag(page, folders)
    expect_ready(page, "18 photos of 3 classes")
    screen(page).get_by_text("1 photo cannot be used").click()
    expect(screen(page).locator(".absent")).to_contain_text("red/broken.png")

    screen(page).get_by_role("button", name="See all").first.click()
    tiles(page).first.click()
    press(page.locator(".bar"), "Delete")
    confirm(page, "Delete")
    expect_ready(page, "17 photos of 3 classes")
    assert len(list((tmp_path / "uploads").glob("*.png"))) == 17
    names(page).nth(1).fill(MARKUP)
    names(page).nth(1).press("Enter")

    phone = visit("teach", width=360)
    expect_names(phone, "blue", MARKUP, "red")
    assert overflow(phone) == 0
    names(phone).nth(2).fill("scarlet")  # The press on Learn is what saves this.
    phone.get_by_role("button", name="Learn", exact=True).dblclick()
    told(phone, "Learned 17 images of 3 classes.")
    assert set(Learner(tmp_path / "model").classes) == {"blue", MARKUP, "scarlet"}
    expect(phone.get_by_role("alert")).to_have_count(0)


def test_a_folder_is_read_another_way_by_keyboard_before_it_is_learned(visit, learner, tmp_path):
    page = visit("teach")
    choose(page, write(tmp_path / "Bobolink", {"2023": 2, "2024": 2}))
    expect_ready(page, "4 photos of 1 class")
    expect_names(page, "Bobolink")
    screen(page).get_by_role("button", name="1 class").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect_names(page, "2023", "2024")
    page.reload()
    expect(screen(page).get_by_role("button", name="2 classes")).to_have_attribute("aria-pressed", "true")
    screen(page).get_by_role("button", name="1 class").press("Space")
    expect_names(page, "Bobolink")
    assert learner.revision == 1
    page.get_by_role("button", name="Learn", exact=True).press("Enter")
    told(page, "Added 1 class: 'Bobolink'.")


def test_a_failed_upload_shows_what_is_missing_and_only_that_is_sent_again(visit, learner, tmp_path):
    folder = write(tmp_path / "birds", {"gull": 12, "tern": 11})
    page = visit("teach")
    sent = []

    def fail_second(route):
        if route.request.method == "POST":
            sent.append(route.request)
        return route.abort() if route.request.method == "POST" and len(sent) == 2 else route.continue_()

    page.route("**/api/photos", fail_second)
    choose(page, folder)
    told(page, "3 photos did not arrive")
    page.reload()
    expect_ready(page, "20 photos of 2 classes")
    screen(page).get_by_text("3 photos did not arrive").click()
    expect(screen(page).locator(".absent li")).to_have_count(3)
    choose(page, folder)
    told(page, "Sending the 3 photos that it lacks.")
    expect_ready(page, "23 photos of 2 classes")
    choose(page, folder)
    told(page, "birds is waiting already. Nothing was added.")
    expect_names(page, "gull", "tern")
    assert len(sent) == 3


def test_during_a_lesson_its_names_are_fixed_and_other_folders_wait(visit, learner, site, tmp_path):
    may_go_on = site.hold("learn")
    page = visit("teach")
    choose(page, gulls := write(tmp_path / "gull", {".": 3}))
    expect_ready(page, "3 photos of 1 class")
    press(page, "Learn")
    expect(page.get_by_role("progressbar", name="Learning")).to_be_visible()
    page.reload()
    expect(names(page)).to_be_disabled()
    press(page, "Cancel")
    told(page, "Cancelled")
    expect(names(page)).to_be_enabled()

    press(page, "Learn")
    expect(names(page)).to_be_disabled()
    choose(page, write(tmp_path / "terns", {"tern": 2}) / "tern")
    expect(page.locator(".bar")).to_contain_text("These wait until the model is free.")
    may_go_on.set()
    told(page, "Added 1 class: 'gull'.")
    expect_ready(page, "2 photos of 1 class")
    expect_names(page, "tern")

    choose(page, gulls)
    expect(screen(page)).to_contain_text("The model has learned all of these already.")
    press(screen(page), "Dismiss")
    press(screen(page).get_by_role("region", name="tern"), "Move to the inbox")
    go(page, "Inbox")
    expect(tiles(page)).to_have_count(2)


def test_a_name_that_cannot_be_saved_goes_back_and_starts_no_lesson(visit, learner, site, tmp_path):
    page = visit("teach")
    choose(page, write(tmp_path / "gul", {".": 2}))
    expect_ready(page, "2 photos of 1 class")
    held = []
    page.route("**/api/waiting/*", lambda route: held.append(route))
    names(page).fill("gull")
    press(page, "Learn")
    expect(page.get_by_role("button", name="Learn", exact=True)).to_have_attribute("aria-busy", "true")
    deadline = time.monotonic() + 30
    while not held and time.monotonic() < deadline:
        page.wait_for_timeout(20)
    held[0].abort()
    told(page, "cannot be reached")
    expect_names(page, "gul")
    assert site.client.get("/api/state").json()["jobs"] == []


@pytest.mark.parametrize(("choice", "labels"), [("Leave those out", None), ("Let a photo have", ["gull", "tern"])])
def test_a_photo_in_two_classes_is_left_out_or_has_both_as_is_chosen(visit, learner, tmp_path, choice, labels):
    folder = write(tmp_path / "birds", {"gull": 3, "tern": 3})
    shutil.copy(tiny.write_image(folder / "gull" / "both.png", (0, 0, 0)), folder / "tern")
    page = visit("teach")
    choose(page, folder)
    expect_ready(page, "7 photos of 2 classes")
    press(page, "Learn")
    page.get_by_label(choice).check()
    confirm(page, "Learn")
    told(page, "Added 2 classes")
    assert next((sorted(it.labels) for it in learner.photos if it.path.endswith("both.png")), None) == labels


def test_the_photos_of_a_removed_class_go_on_waiting_and_take_a_second_press(visit, learner, colours, tmp_path):
    learner.edit(remove=["blue"])
    page = visit("teach")
    choose(page, shutil.copytree(colours / "train/blue", tmp_path / "blue"))
    for _ in range(2):
        expect_ready(page, "6 photos of 1 class")
        press(page, "Learn")
        expect(page.get_by_role("button", name="Learn anyway")).to_be_visible()
        told(page, "Nothing has changed.")
        told(page, "remove: '00.png', '01.png', '02.png' and 3 more.")
    assert "blue" not in learner.classes
    press(page, "Learn anyway")
    expect_names(page)
    assert "blue" in learner.classes


def test_a_second_batch_with_the_same_names_and_sizes_is_not_taken_for_the_first(visit, learner, tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    page = visit("teach")
    for at, colour in enumerate(("red", "blue"), 1):
        Image.new("RGB", (16, 16), colour).save(folder / "0001.bmp")
        os.utime(folder / "0001.bmp", (1e9 + 60 * at,) * 2)
        choose(page, folder)
        expect_ready(page, f"{at} photo")
