"""The docs' snippets run, their links lead somewhere, and they name the public API."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import manual
from tests.support.public_api import PACKAGES
from tests.support.runs import ROOT

PAGES = [*manual.PAGES, *manual.TUTORIALS]
SNIPPETS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs_on_its_own(code, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_is_documented(package):
    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert set(importlib.import_module(package).__all__) - words == set()


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_class_and_function_is_in_the_api_reference(package):
    assert any(f"::: {package}\n" in page.read_text() for page in ROOT.glob("docs/api/*.md"))
    module = importlib.import_module(package)
    values = [getattr(module, name) for name in module.__all__]
    ours = [v for v in values if getattr(v, "__module__", "").startswith("envhub")]
    # A dataclass with no docstring is given its signature as one.
    bare = [v for v in ours if not v.__doc__ or v.__doc__.startswith(f"{v.__name__}(")]
    assert bare == []


def test_the_example_environment_passes_from_its_own_folder():
    command = [Path(sys.executable).with_name("envhub"), "check", "guess:Guess-v0"]
    done = subprocess.run(command, cwd=ROOT / "examples", capture_output=True, text=True)
    assert done.stdout == "guess:Guess-v0 keeps the contract.\n", done.stderr
