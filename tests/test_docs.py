"""The manual's examples run, its links lead somewhere, and its term reference is current."""

import re
import runpy
from pathlib import Path

import pytest

from mjxroll import terms

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_pages_examples_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", block):
            Path(named[1]).write_text(block)
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page, "python")), "utf-8")
    assert runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_term_reference_is_current_and_has_every_term():
    written = runpy.run_path(str(ROOT / "docs" / "write_term_reference.py"))["page"]()
    assert (ROOT / "docs" / "terms.md").read_text("utf-8") == written
    assert sorted(re.findall(r"\*\*`(\w+)`", written)) == sorted(terms.__all__)
