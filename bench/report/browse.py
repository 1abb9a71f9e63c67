"""Use the page of `moorage report` that is named, and print the milliseconds that each act took."""

import json
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

ACTS = 20

# A task that is queued in a frame's callback runs once that frame has been laid out and painted.
TIMED = """async ([id, value, shown]) => {
  const control = document.getElementById(id);
  const before = document.getElementById(shown).textContent;
  const start = performance.now();
  if (value === null) control.click();
  else Object.assign(control, {value}).dispatchEvent(new Event('change'));
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  if (document.getElementById(shown).textContent === before) throw new Error(`${id} did nothing`);
  return performance.now() - start;
}"""


def main() -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 1600})
        start = time.monotonic()
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        page.wait_for_selector("#status", state="hidden")
        opening = (time.monotonic() - start) * 1000
        events = int(page.get_attribute("#event", "max") or 0)
        moments = [events * (2 * i + 1) // (2 * ACTS + 1) for i in range(ACTS)]
        choices = [page.evaluate(TIMED, ["event", moment, "moment"]) for moment in moments]
        buttons = ["zoom-in", "zoom-in", "zoom-in", "zoom-all"] * (ACTS // 4)
        zooms = [page.evaluate(TIMED, [button, None, "view"]) for button in buttons]
    print(json.dumps({"events": events, "open": [opening], "choose": choices, "zoom": zooms}))


if __name__ == "__main__":
    main()
