"""A picture of the top of a run's report: `report_picture.py RUN docs/report.png`.

Needs playwright, and chromium on PATH.
"""

import argparse
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from elver.trainer.report.page import write_report
from elver.trainer.run import Run

WIDTH = 1140
# The browser itself must not call home either.
NO_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextmanager
def offline_chromium() -> Generator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=NO_NETWORK)
        try:
            yield browser
        finally:
            browser.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--rows", type=int, default=5, help="rows of the list of rounds to include")
    arguments = parser.parse_args()
    if not shutil.which("chromium"):
        parser.error("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as folder, Run(arguments.run) as run, offline_chromium() as browser:
        report = Path(folder) / "report.html"
        write_report(run, report)
        page = browser.new_page(offline=True, viewport={"width": WIDTH, "height": 800})
        page.goto(report.as_uri())
        if page.locator("#rounds").count():
            page.locator("#controls").wait_for()
        box = page.locator(f"#rounds tbody tr:nth-child(-n + {arguments.rows}), .pair").last.bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 1}
        page.screenshot(path=arguments.picture, full_page=True, clip=clip)


if __name__ == "__main__":
    main()
