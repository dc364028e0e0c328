"""Scrolls an inbox of 10,000 photos in Chromium, and prints its frame times, elements and requests.

    python benchmarks/page_scroll.py [--photos N] [--folder DIR]

The photos are crops of the package's own, served with `--inbox` before any lesson. `--folder` keeps them and their
previews for another run. `reading` scrolls 20 pixels a frame, `flinging` 150, and `dragging` goes from top to bottom in
300 frames, as with the scroll bar. It needs `chromium` on the path.

With 10,000 photos the page holds under 1,000 elements. A median frame takes 17 ms in `reading` and `flinging`, and
33 ms in `dragging`, on 2 busy cores of an AMD EPYC with no GPU.
"""

import argparse
import contextlib
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

from mucil_jax.datasets import demo_photos

FRAMES = 300
SCROLL = """async ([step, frames]) => {
    const times = [];
    let elements = 0;
    for (let at = 0; at < frames; at++) {
        times.push(await new Promise(requestAnimationFrame));
        scrollBy(0, step);
        elements = Math.max(elements, document.getElementsByTagName("*").length);
    }
    return [times, elements];
}"""
ALL_SHOWN = """() => [...document.querySelectorAll(".tile")].every((tile) => {
    const { top, bottom } = tile.getBoundingClientRect();
    return bottom < 0 || top > innerHeight || tile.querySelector("img")?.naturalWidth;
})"""


def write_photos(folder: Path, count: int) -> None:
    sources = [Image.open(it).convert("RGB").resize((400, 300)) for it in sorted(demo_photos.FOLDER.glob("*/*/*.jpg"))]
    for at in range(count):
        if not (path := folder / f"camera {at // 1000}" / f"IMG_{at:05d}.jpg").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            turn, source = divmod(at, len(sources))
            top, left = divmod(turn, 80)
            sources[source].crop((left, top, left + 320, top + 240)).save(path)


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    command = ["mucil", "serve", str(folder / "model"), "--port", "0", "--inbox", str(folder / "photos")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout or () if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            server.terminate()


def measure(page: Page, name: str, step: float) -> None:
    asked: list[str] = []
    page.on("request", lambda it: asked.append(it.url))
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})
    times, elements = page.evaluate(SCROLL, [step, FRAMES])
    work = next(it["value"] for it in tools.send("Performance.getMetrics")["metrics"] if it["name"] == "TaskDuration")
    start = time.perf_counter()
    while not page.evaluate(ALL_SHOWN):
        page.wait_for_timeout(10)
    median, slow = np.percentile(np.diff(times), [50, 95])
    print(
        f"{name}: frames of {median:.1f} ms, {slow:.1f} ms at the 95th percentile; "
        f"{1000 * work / FRAMES:.1f} ms of the main thread's CPU a frame; at most {elements} elements; "
        f"{sum('/photos/' in it for it in asked)} pictures asked for, "
        f"and all in view {time.perf_counter() - start:.2f} s after stopping"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = arguments.folder or Path(scratch)
        write_photos(folder / "photos", arguments.photos)
        with serving(folder) as address:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1360, "height": 860})
            page.goto(f"{address}/#inbox")
            title = page.get_by_role("heading", name=f"All photos {arguments.photos:,} photos")
            expect(title).to_be_visible(timeout=600_000)
            expect(page.get_by_role("progressbar")).to_have_count(0, timeout=600_000)
            start = time.perf_counter()
            page.reload()
            page.locator(".tile img").first.wait_for()
            print(f"opening: {time.perf_counter() - start:.2f} s")
            measure(page, "reading", 20)
            measure(page, "flinging", 150)
            page.evaluate("scrollTo(0, 0)")
            measure(page, "dragging", page.evaluate("document.documentElement.scrollHeight") / (FRAMES - 1))
            expect(page.locator(f"[aria-posinset='{arguments.photos}']")).to_be_in_viewport()


if __name__ == "__main__":
    main()
