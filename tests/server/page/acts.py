"""What a person does on the page, and what they should then see."""

import base64

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)> & 猫"

_CHOOSE = """(input, given) => {
    const files = given.map(([path, content, lastModified]) => {
        const bytes = Uint8Array.from(atob(content), (it) => it.charCodeAt(0));
        const file = new File([bytes], path.split("/").at(-1), {lastModified});
        return Object.defineProperty(file, "webkitRelativePath", {value: path});
    });
    Object.defineProperty(input, "files", {value: files, configurable: true});
    input.dispatchEvent(new Event("change"));
    delete input.files;
}"""
_CATCH_FILE = """() => {
    const reader = new FileReader();
    URL.createObjectURL = (file) => (reader.readAsDataURL(file), "#");
    window.caught = new Promise((resolve) => {
        HTMLAnchorElement.prototype.click = function () {
            reader.onload = () => resolve([this.download, reader.result]);
        };
    });
}"""


def screen(page):
    """The screen that shows. Those visited before are still in the page, hidden."""
    return page.locator(".screen:not([hidden])")


def go(page, name):
    page.get_by_role("navigation", name="Screens").get_by_role("link", name=name).click()
    expect(screen(page)).to_have_id(f"screen-{name.lower()}")


def press(within, name):
    """Presses the button with exactly that name, or with one that matches a pattern."""
    within.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)


def told(page, text):
    """Waits for a notice, and dismisses it."""
    found = page.locator(".notice:not(.job)", has_text=text)
    expect(found).to_be_visible()
    press(found, "Dismiss")


def tiles(page):
    return screen(page).locator(".tile:visible")


def is_firefox(page):
    return page.context.browser.browser_type.name != "chromium"


def choose(page, paths):
    """Gives the screen's file chooser a folder, or a list of photos."""
    kind = ":not([webkitdirectory])" if isinstance(paths, list) else "[webkitdirectory]"
    chooser = screen(page).locator(f"input[type=file]{kind}").first
    if isinstance(paths, list) or not is_firefox(page):
        chooser.set_input_files(paths)
    else:  # Firefox's driver cannot choose a folder, so its files are made in the page.
        files = sorted(it for it in paths.rglob("*") if it.is_file())
        given = [
            [
                it.relative_to(paths.parent).as_posix(),
                base64.b64encode(it.read_bytes()).decode(),
                1000 * it.stat().st_mtime,
            ]
            for it in files
        ]
        chooser.evaluate(_CHOOSE, given)


def saved(page, button):
    """Presses a button that saves a file which the page has fetched, and returns the file's name and content."""
    if not is_firefox(page):
        with page.expect_download() as download:
            press(page, button)
        return download.value.suggested_filename, download.value.path().read_bytes()
    page.evaluate(_CATCH_FILE)  # Firefox's driver does not report such a download.
    press(page, button)
    name, address = page.evaluate("window.caught")
    return name, base64.b64decode(address.partition(",")[2])


def overflow(page):
    """By how many pixels the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def doze(page):
    """Stops a page from following the server, as when its window is out of sight, so that its view goes stale."""
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")
    page.evaluate("import('./page/core/store.js').then((it) => it.refresh())")  # Waits for a read that is under way.


def group(page, title):
    """Opens one of the inbox's groups."""
    page.get_by_role("navigation", name="Groups").get_by_role("link", name=title).click()
    expect(screen(page).locator(".panel h2").first).to_contain_text(title)


def selected(page):
    return page.get_by_role("region", name="Actions").get_by_role("status")
