"""The page's work, in a real browser against a real server."""

import re
import shutil
import threading
import webbrowser

import onnx
import pytest
from playwright.sync_api import expect

from mucil_jax import Learner
from mucil_jax.learner import lessons
from mucil_jax.server import inviting
from tests import tiny
from tests.browser import chromium
from tests.learner.test_several_labels import write_photos
from tests.server.conftest import NEWER_METHODS

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> & 猫"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, serve):
    """Opens a screen. A script's error, a dialog of the browser's own, or a request to another host fails the test.

    The browser lacks the methods that an older iPhone does.
    """
    context = browser.new_context()
    owners = "[Map, Object, Array, Promise, Array.prototype, Set.prototype, HTMLFormElement.prototype]"
    context.add_init_script(f"for (const it of {owners}) for (const name of {list(NEWER_METHODS)}) delete it[name];")
    faults = []

    def open_page(screen="", **more):
        address = serve(**more).address
        page = context.new_page()
        page.on("pageerror", lambda error: getattr(page, "may_fail", False) or faults.append(error))
        page.on("dialog", faults.append)
        page.on("request", lambda it: it.url.startswith((address, "blob:", "data:")) or faults.append(it.url))
        page.goto(f"{address}/#{screen}")
        return page

    yield open_page
    context.close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def told(page, text):
    expect(page.locator(".notice:not(.job)")).to_contain_text(text)
    press(page, "Dismiss")


def go(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen).click()


def test_a_new_model_is_taught_from_folders(visit, colours, tmp_path):
    (colours / "train" / "red" / "broken.png").write_text("no image")
    page = visit("review")
    page.get_by_role("link", name="Teach it a few classes").click()
    page.locator("input[webkitdirectory]").set_input_files(colours / "train")
    told(page, "Cannot read the image broken.png")
    expect(page.locator("main")).to_contain_text(str(tmp_path / "uploads"))
    page.get_by_label("Class name").nth(2).fill(MARKUP)
    page.reload()
    page.get_by_label("Class name").nth(3).fill("")
    press(page, "Learn")
    told(page, "Learned 24 images of 4 classes.")
    assert list(Learner(tmp_path / "model").classes) == ["blue", "green", MARKUP, "yellow"]

    go(page, "Classes")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    press(page, "Delete all uploads")
    press(page, "Delete")
    expect(page.get_by_role("heading", name="0 uploaded photos", exact=True)).to_be_visible()
    assert not list((tmp_path / "uploads").iterdir())


def test_dropped_folders_are_read_as_the_commands_read_them(visit, tmp_path):
    names = [f"download/birds/{bird}/{split}/a.png" for bird in ("gull", "tern") for split in ("train", "test")]
    for number, name in enumerate([*names, "survey/North/a.png", "survey/South/b.png"]):
        tiny.write_image(tmp_path / name, (40 * number, 0, 0))
    (tmp_path / "download/concepts.json").write_text('{"gull": ["grey"], "tern": ["forked tail"]}')
    (tmp_path / "survey/sheet.csv").write_text(
        "File,RelativePath,Species\na.png,North,fox\nb.png,South,elk\n", "utf-16"
    )
    page = visit("teach")
    fields = page.get_by_label("Class name")
    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "download")
    told(page, "Giving no class to 2 photos for testing or validation.")
    expect(fields).to_have_count(3)
    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "survey")
    told(page, "their classes may be in 'survey/sheet.csv', which the page cannot use")
    expect(fields).to_have_count(4)
    assert [it.input_value() for it in fields.all()] == ["", "gull", "tern", ""]
    assert page.locator(".batch .quiet").all_inner_texts() == ["2 photos", "1 photo", "1 photo", "2 photos"]


def test_a_browser_that_was_opened_with_the_token_stays_in_and_its_cookie_is_not_enough(
    browser, serve, learner, monkeypatch
):
    client = serve(token="k3+Zx/9a&Q==")
    with browser.new_context() as context:
        page = context.new_page()
        monkeypatch.setattr(webbrowser, "open", page.goto)
        with inviting.browser_at(f"{client.address}/", "k3+Zx/9a&Q=="):
            expect(page).to_have_url(f"{client.address}/#try")
        later = context.new_page()
        later.goto(f"{client.address}/#classes")
        expect(later.locator(".class img").first).to_have_js_property("naturalWidth", 8)
        cookies = {it["name"]: it["value"] for it in context.cookies()}
    assert [client.get(path, cookies=cookies).status_code for path in ("/", "/api/photos")] == [200, 401]


def test_a_lesson_shows_progress_and_can_be_cancelled(visit, learner, colours, monkeypatch):
    may_go_on = threading.Event()
    solve = lessons.solve
    monkeypatch.setattr(lessons, "solve", lambda *it: (may_go_on.wait(60), solve(*it))[-1])
    page = visit("teach")
    page.locator("input[multiple]").set_input_files(sorted(colours.glob("test/red/*")))
    page.get_by_label("Class name").fill("red")
    press(page, "Learn")
    expect(page.get_by_role("progressbar", name="Learning")).to_be_visible()
    page.reload()
    with page.expect_response(lambda it: it.request.method == "DELETE"):
        press(page, "Cancel")
    may_go_on.set()
    told(page, "Cancelled")
    assert learner.revision == 1


def test_a_dropped_photo_is_explained_and_its_concepts_switch_its_class(visit, learner, colours):
    page = visit("try", is_read_only=True)
    make = """(bytes) => {
        const dropped = new DataTransfer();
        dropped.items.add(new File([new Uint8Array(bytes)], "a.png"));
        return dropped;
    }"""
    dropped = page.evaluate_handle(make, list((colours / "test/green/00.png").read_bytes()))
    page.dispatch_event(".drop", "drop", {"dataTransfer": dropped})
    expect(page.locator(".verdict h2")).to_have_text("green")
    expect(page.locator(".nearest small")).to_have_text(["green"] * 3)
    expect(page.locator(".reason").first.locator(".crops img")).to_have_count(3)
    expect(page.locator(".place").first).to_be_visible()
    page.locator(".reason .concept").last.click()
    expect(page.locator("figcaption")).to_contain_text("% of the votes for")
    page.get_by_role("button", name="greenish", exact=True).first.click()
    expect(page.locator("canvas.shade")).to_be_visible()
    rival = page.locator(".verdict .rank > span").nth(2).inner_text()
    green, others = set(tiny.CONCEPTS["green"]), set(tiny.CONCEPTS[rival])
    for concept in sorted(green ^ others):
        press(page, f"Switch {concept} {'on' if concept in others else 'off'}")
    after = learner.explain(colours / "test/green/00.png", on=others - green, off=green - others).after
    assert next(iter(after)) != "green"
    expect(page.locator(".verdict h2")).to_have_text(next(iter(after)))
    go(page, "Classes")
    expect(page.get_by_role("button", name="Download", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="Rename")).to_have_count(0)


def test_a_phrase_is_found_and_a_part_is_taught(visit, learner):
    learner.edit(concepts={"red": ["a red wing", "warm"]})
    page = visit("find")
    page.get_by_label("A phrase").fill("a wing")
    page.keyboard.press("Enter")
    frames = page.locator(".found .frame")
    frames.nth(0).click(position={"x": 30, "y": 40})
    frames.nth(1).press("ArrowRight")
    press(page, "Teach this part")
    told(page, "Learned where 'wing' is from 2 photos, for 'a red wing'.")


def test_wrong_labels_are_mended_by_keyboard(visit, learner, colours):
    wrong = sorted(colours.glob("test/red/*"))[:2]
    learner.learn(wrong, ["blue", "green"])
    page = visit("review")
    tiles = page.get_by_role("option")
    expect(tiles.nth(1)).to_contain_text("red?")
    tiles.first.press("Shift+ArrowRight")
    expect(page.locator(".selection")).to_contain_text("2 photos selected")
    page.keyboard.type("lred\n")
    told(page, "Relabelled 00.png from 'blue' to 'red'.")
    assert [it.label for it in learner.photos[-2:]] == ["red", "red"]


def test_an_inbox_is_sorted_and_a_new_group_becomes_a_class(visit, learner, colours, tmp_path):
    for seed in range(8):
        tiny.write_image(tmp_path / "inbox" / f"black{seed}.png", (15, 15, 15), 500 + seed)
    for path in colours.glob("test/red/*"):
        shutil.copy(path, tmp_path / "inbox")
    page = visit("inbox")
    expect(page.locator("main")).to_contain_text("The inbox is empty")
    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "inbox")
    expect(page.get_by_role("listbox", name="New group 1").get_by_role("option")).to_have_count(8)
    page.get_by_label("Name this group").fill("black")
    press(page, "Learn this class")
    told(page, "Added 1 class: 'black'.")
    tiles = page.get_by_role("option")
    expect(tiles).to_have_count(3)
    tiles.first.click()
    tiles.last.click(modifiers=["Shift"])
    page.get_by_label("Class", exact=True).fill("red")
    press(page, "Label")
    told(page, "Learned 3 images of 1 class.")
    expect(page.locator("main")).to_contain_text("The inbox is empty")


def test_no_screen_loses_one_of_a_photos_several_classes(visit, encoders, tmp_path):
    settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    learner = Learner(tmp_path / "model", settings | {"options.about": "a colour"})
    train = write_photos(tmp_path / "train", 6, seed=0)
    learner.learn(list(train), [list(it) for it in train.values()], multi_label=True)
    both = list(write_photos(tmp_path / "new", 1, seed=1))[4]

    def classes():
        return next(set(it.labels) for it in learner.photos if "uploads" in it.path)

    page = visit("inbox")
    page.locator("input[type=file]:not([webkitdirectory])").set_input_files(both)
    expect(page.get_by_role("listbox", name="green | red")).to_be_visible()
    press(page, "Accept all")
    told(page, "Learned 1 image of 2 classes.")

    go(page, "Teach")
    page.locator("input[type=file]:not([webkitdirectory])").set_input_files(both)
    page.get_by_label("Class name").fill("blue")
    press(page, "Learn")
    told(page, "Relabelled")
    assert classes() == {"red", "green", "blue"}


def test_a_folder_that_is_dropped_again_keeps_corrections_and_a_former_name_can_be_freed(visit, learner, colours):
    learner.learn(colours / "test")
    learner.edit(relabel={colours / "test/red/00.png": "blue"}, rename={"white": "pale"})
    page = visit("teach")
    page.locator("input[webkitdirectory]").set_input_files(colours / "test" / "red")
    press(page, "Learn")
    told(page, "Keeping your corrections of 1 image")
    assert [it.label for it in learner.photos].count("blue") == 10

    page.locator("input[multiple]").set_input_files(tiny.write_image(colours / "new.png", (15, 15, 15)))
    page.get_by_label("Class name").fill("white")
    page.may_fail = True
    press(page, "Learn")
    told(page, "use its present name. To give the name to another class, first press Free a former name")
    go(page, "Classes")
    press(page, "Free a former name")
    page.get_by_role("dialog").get_by_role("textbox").fill("white")
    press(page, "Free")
    told(page, "Released")
    go(page, "Teach")
    press(page, "Learn")
    told(page, "Added 1 class: 'white'.")


def test_classes_are_edited_and_the_model_is_downloaded_at_a_phones_width(visit, learner):
    page = visit("classes")
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".score")).to_have_text(f"{learner.evaluate().accuracy:.0%}")

    def act(name, action, confirmation, fill=lambda _: None):
        page.get_by_role("region", name=name, exact=True).get_by_role("button", name=action).click()
        fill(page.get_by_role("dialog"))
        page.get_by_role("dialog").get_by_role("button", name=confirmation).click()

    act("red", "Rename", "Rename", lambda it: it.get_by_role("textbox").fill(MARKUP))
    told(page, "Renamed")
    act("green", "Merge", "Merge", lambda it: it.get_by_role("combobox").select_option("blue"))
    told(page, "Merged 'green' into 'blue'.")
    act("white", "Concepts", "Save", lambda it: it.get_by_role("textbox").fill("pale\nbright"))
    told(page, "'white' now also has 'pale'.")
    act("yellow", "Remove", "Remove")
    told(page, "Removed the class 'yellow'")
    press(page, "Undo the last change")
    told(page, "Undid revision 5: Removed the class 'yellow'")
    press(page, "Undo the last change")
    told(page, "Undid revision 4: 'white' now also has 'pale'.")
    press(page, "Redo")
    told(page, "Redid revision 4: 'white' now also has 'pale'.")
    assert list(learner.classes) == ["blue", MARKUP, "white", "yellow"]
    assert "pale" in learner.classes["white"]
    with page.expect_download() as download:
        press(page, "Download")
    assert "yellow" in onnx.load(download.value.path(), "protobuf").metadata_props[0].value
    for screen in ("Classes", "Teach", "Try", "Inbox", "Review", "Find"):
        go(page, screen)
        expect(page.get_by_role("heading", level=1)).to_have_text(re.compile(screen))
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
