"""Looks at a report in headless Chromium."""

import html
import json
import os
import re
import subprocess

from tests.support.programs import require

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"""

# The report forbids scripts, so a page around it looks in.
INSPECTOR = """<!doctype html><pre id="seen"></pre><script>
function inspect(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  seen.textContent = JSON.stringify({
    text: page.body.innerText,
    headline: all("h1").map(each => [each.innerText, each.getBoundingClientRect().top]),
    cards: all(".card").map(each => each.innerText),
    sections: all("main > *").map(each => each.id),
    pictures: all("img").map(each => each.naturalWidth),
    slates: all(".slate").map(each => [...each.querySelectorAll("li")].map(item => item.innerText)),
    tags: all("*").map(each => each.localName),
    attributes: all("*").flatMap(each => each.getAttributeNames()),
    addresses: all("[src], [href]").map(each => (each.src || each.href).slice(0, 5)),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
}
</script><iframe src="ADDRESS" width="WIDTH" height="800" onload="inspect(this)"></iframe>"""


def look_at(report, scratch, width=1200):
    page = scratch / "inspector.html"
    page.write_text(INSPECTOR.replace("ADDRESS", report.as_uri()).replace("WIDTH", str(width)))
    flags = [
        *FLAGS.split(),
        f"--user-data-dir={scratch / 'profile'}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    done = subprocess.run(
        [require("chromium"), *flags, page.as_uri()], capture_output=True, check=True, timeout=300
    )
    return json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', done.stdout.decode())[1]))
