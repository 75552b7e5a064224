"""A report's page in headless Chromium."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from base64 import b64decode, b64encode
from urllib.parse import unquote

import pytest

_AROUND = """
const refused = [];
addEventListener("securitypolicyviolation", event => refused.push(event.blockedURI));
// As a pointer would: whatever lies on top at the field's middle gets the click.
const choose = (run, unit) => {
    const button = document.querySelector(`[data-run="${run}"] [data-unit="${unit}"]`);
    button.scrollIntoView({block: "center"});
    const box = button.getBoundingClientRect(), panel = document.getElementById("unit");
    document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2).click();
    const cells = name => [...panel.querySelectorAll(`.${name} tr`)].map(
        row => [...row.cells].map(cell => cell.textContent));
    const top = panel.getBoundingClientRect().top;
    return {
        label: button.innerText, row: Object.fromEntries(cells("row")), top: cells("top"),
        curves: panel.querySelectorAll(".response").length, text: panel.innerText,
        pictures: panel.querySelectorAll("i").length, in_view: top >= 0 && top < innerHeight / 2,
    };
};
addEventListener("load", () => {
    const seen = EXPRESSION;
    setTimeout(() => { document.body.textContent = btoa(encodeURIComponent(JSON.stringify({
        ...seen, refused, requests: performance.getEntriesByType("resource").map(it => it.name),
    }))) });
});"""


def inspect(page, expression, folder):
    """The value of a JavaScript object in a copy of the page, which is away from its figures.

    The page's own policy stays, and also admits this script. It may call `choose(run, unit)`.
    """
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not installed")
    script, text = _AROUND.replace("EXPRESSION", expression), page.read_text("utf-8")
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert "default-src 'none'" in text
    text = re.sub("script-src ('none')?", f"script-src 'sha256-{digest}' ", text, count=1)
    copy = folder / "copy.html"
    copy.write_text(text.replace("<title>", f"<script>{script}</script><title>", 1), "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom window-size=1280,900 "
    flags += "virtual-time-budget=1000"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={folder / 'profile'}", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(unquote(b64decode(re.search("<body>(.*)</body>", dom)[1]).decode()))
    assert seen.pop("requests") == seen.pop("refused") == []
    return seen
