"""Opening a page in headless Chromium, and asking what it drew."""

import html
import json
import re
import shutil

import pytest

from tests.support import run_process

_FLAGS = (
    "--headless",
    "--no-sandbox",  # the sandbox cannot start as root or in most containers
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--allow-file-access-from-files",
    "--dump-dom",
)
# The report allows no script, so one in a page around it does the looking.
_FRAME = """<!doctype html><meta charset="utf-8">{frames}<pre></pre><script>
onload = () => document.querySelector("pre").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({{contentDocument: page}}) => {{
    const all = selector => [...page.querySelectorAll(selector)];
    return {question};
  }}));
</script>"""


def ask_browser(page, widths, question):
    """The value of a JavaScript expression, in a window of each width."""
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if program is None:
        pytest.skip("no browser is installed: it needs chromium or google-chrome")
    frames = "".join(f'<iframe src="{page.name}" width={n} height=800></iframe>' for n in widths)
    frame = page.with_name("frame.html")
    frame.write_text(_FRAME.format(frames=frames, question=question))
    profile = f"--user-data-dir={page.parent / 'profile'}"
    drawn = run_process(program, *_FLAGS, profile, frame.as_uri(), timeout=120).out
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", drawn, re.DOTALL)[1]))
