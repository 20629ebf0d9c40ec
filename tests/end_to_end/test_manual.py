"""The manual's commands and snippets run as written, and its links lead somewhere."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from support import ROOT
from support.brokers import wait_until
from support.manual import blocks

from stream_kde.adapters.settings import Settings
from stream_kde.adapters.settings.duration_keys import converted

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_guide_runs_from_top_to_bottom(mosquitto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROKER", mosquitto.url)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    guide, services, printed = (ROOT / "docs" / "guide.md").read_text("utf-8"), [], ""
    try:
        for script in blocks(guide, "sh"):
            if script.startswith("stream-kde run"):
                log = tmp_path / f"service-{len(services)}.log"
                services.append(start(script, log))
                wait_until(lambda log=log: "Listening" in log.read_text())
            else:
                printed += finish(script)
    finally:
        for service in services:
            service.send_signal(signal.SIGINT)
        exits = [service.wait(90) for service in services]
    assert exits == [0, 0]
    # The knee of Wong's process is at 1.28 correlation times, and the boiler's is 30 s.
    advised = int(re.search(r"^boiler\nSample every (\d+) s", printed, re.MULTILINE)[1])
    assert 1 / 1.5 < advised / (1.28 * 30) < 1.5
    assert "plant/boiler" in printed
    assert (tmp_path / "boiler.html").stat().st_size
    for snippet in blocks(guide, "python"):
        assert finish(f'python - <<"END"\n{snippet}END')


def start(script, log):
    with log.open("w") as file:
        return subprocess.Popen(["sh", "-c", f"exec {script}"], stdout=file, stderr=file)


def finish(script):
    return subprocess.check_output(["sh", "-ec", script], text=True)


@pytest.mark.parametrize(
    "name",
    [
        "README",
        "docs/estimator",
        "docs/method",
        "docs/plans",
        "docs/changes",
        "docs/comparing",
        "docs/relay",
    ],
)
def test_snippets_run(name, capsys):
    for snippet in blocks((ROOT / f"{name}.md").read_text("utf-8"), "python"):
        exec(snippet, {})
    assert capsys.readouterr().out


def test_every_settings_file_loads():
    files = [text for page in PAGES for text in blocks(page.read_text("utf-8"), "toml")]
    assert files
    assert all(converted(msgspec.toml.decode(text), Settings) for text in files)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
