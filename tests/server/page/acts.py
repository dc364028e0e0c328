"""What a person does on the page, and what they should then see."""

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)> & 猫"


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


def choose(page, paths):
    """Gives the screen's file chooser a folder, or a list of photos."""
    kind = ":not([webkitdirectory])" if isinstance(paths, list) else "[webkitdirectory]"
    screen(page).locator(f"input[type=file]{kind}").first.set_input_files(paths)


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
