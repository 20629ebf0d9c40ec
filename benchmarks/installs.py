"""Installs the committed project from a wheel and from a git URL, and uses it as a user would.

    python benchmarks/installs.py

Each install gets a new environment outside the checkout, so this takes a few minutes.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOP_LEVEL = """
from importlib.metadata import files
print(*{file.parts[0] for file in files("stream-kde") if not file.parts[0].endswith("-info")})
"""


def output(*command, folder):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=clean, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def try_install(requirement, folder):
    venv.create(folder, with_pip=True)
    python, command = folder / "bin" / "python", folder / "bin" / "stream-kde"
    output(python, "-m", "pip", "install", "--no-compile", requirement, folder=folder)
    # ".." leads to the command, in bin.
    added = set(output(python, "-c", TOP_LEVEL, folder=folder).split()) - {".."}
    rows = "".join(f"{1_700_000_000 + step},{step * 37 % 101}\n" for step in range(5000))
    (folder / "log.csv").write_text(f"time,level\n{rows}")
    replayed = json.loads(output(command, "replay", "log.csv", "--json", folder=folder))
    lines = output(command, "demo", "--duration", "10", "--json", folder=folder).splitlines()
    ready = {report["series"] for report in map(json.loads, lines) if report["status"] == "ready"}
    print(f"{folder.name}: adds {added}, replays {replayed['readings']}, settles {sorted(ready)}")
    if added != {"stream_kde"} or replayed["readings"] != 5000 or not ready:
        sys.exit("That is wrong.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        output("git", "clone", ROOT, "clone", folder=scratch)
        output(sys.executable, "-m", "build", "--outdir", ".", "clone", folder=scratch)
        try_install(f"{next(scratch.glob('*.whl'))}[demo]", scratch / "wheel")
        try_install(f"stream-kde[demo] @ git+file://localhost{ROOT.as_posix()}", scratch / "git")
