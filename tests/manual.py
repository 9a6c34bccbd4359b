"""The examples in the manual's pages."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_PROGRAMS = {"pairtune": [], "python train.py": ["train"], "python evaluate.py": ["evaluate"]}


def examples(page):
    """In the page's order, each Python block as a string and each command as its arguments."""
    text = Path(ROOT, page).read_text(encoding="utf-8")
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", text):
        if language == "python":
            yield block
        elif language in ("bash", "console"):
            yield from _commands(block.replace("\\\n", " "), "$ " if language == "console" else "")


def _commands(block, prompt):
    for line in block.splitlines():
        for program, start in _PROGRAMS.items():
            if line.startswith(f"{prompt}{program} "):
                yield start + shlex.split(line.removeprefix(prompt + program), comments=True)
