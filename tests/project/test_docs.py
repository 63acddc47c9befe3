"""The manual's examples run, its links lead somewhere, and its term reference is current."""

import collections
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from menagerie_helpers import needs_menagerie
from render_helpers import cli_fixture  # noqa: F401

import mjxroll as mr
from mjxroll import terms
from mjxroll.cli import app
from mjxroll.training import assessment
from mjxroll.training.run_settings import resolve

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A cluster's commands, and a humanoid's, which take a minute to compile.
NOT_RUN = {"--distributed", "--coordinator", "runs/g1", "g1.onnx"}
SHORT = {"eval": ("--episodes", 4), "rollout": ("--steps", 10)}  # where an example does not say
FENCED = re.compile(r"^```(\w*)\n.*?^```", re.M | re.S)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    pages = [
        pytest.param(page, id=page.name, marks=[needs_menagerie] * (page.name == "tutorial.md"))
        for page in PAGES
        if blocks(page, language)
    ]
    return pytest.mark.parametrize("page", pages)


def write_files(page):
    """Writes the page's files here, and returns its task files.

    A block that names no file in its first line is a few settings, to go on top of any task.
    Blocks that name the same file are joined.
    """
    tasks = collections.defaultdict(str)
    for number, block in enumerate(blocks(page, "yaml")):
        named = re.match(r"# (\S+\.yaml)(, continued)?\n", block)
        path = Path(named[1] if named else f"settings{number}.yaml")
        tasks[path] += block if named else f"extends: cartpole\n{block}"
        path.write_text(tasks[path], "utf-8")
    for block in blocks(page, "python"):
        if named := re.match(r"# (\S+\.py)\n", block):
            Path(named[1]).write_text(block, "utf-8")
    return tasks


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def cut_short(words):
    if words[0] in SHORT and SHORT[words[0]][0] not in words:
        return [*words, *SHORT[words[0]]]
    if words[0] != "train":
        return words
    if "--resume" in words:
        return [*words, "--steps", 16384] if "--steps" in words else words
    # The last evaluation and the video each compile again; the Python examples run both.
    return [*words, "--steps", 8192, "--no-video", "--set", "train.eval_episodes=0"]


def assert_all_it_names_exists(words):
    """For a command that a test cannot run: a cluster's, an install, the tests, a benchmark."""
    if "mjxroll" in words:
        name, *rest = words[words.index("mjxroll") + 1 :]
        assert typer.main.get_command(app).commands[name].make_context(name, rest)
    elif words[0] == "pip":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        extras = project["optional-dependencies"]
        if own := re.fullmatch(r"\.\[(.*)\]", words[-1]):
            assert set(own[1].split(",")) <= extras.keys()
        else:
            assert words[-1] in [".", *(x for y in extras.values() for x in y)]
    else:
        assert {"python", "pytest"} & set(words)
        for script in (word for word in words if word.endswith(".py")):
            text = (ROOT / script).read_text("utf-8")
            assert all(f'"{word}"' in text for word in words if word.startswith("--"))


@pytest.fixture(autouse=True)
def short_videos(monkeypatch):
    """A run's own video is not what the examples show, and takes longer than their training."""
    steps = assessment._video_steps
    monkeypatch.setattr(assessment, "_video_steps", lambda env, time: steps(env, min(time, 0.2)))


@pages_with("python")
def test_a_pages_python_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(page)
    script = tmp_path / "example.py"
    script.write_text("\n".join(blocks(page, "python")), "utf-8")
    assert runpy.run_path(str(script))


@pages_with("yaml")
def test_a_pages_task_files_build(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in write_files(page):
        assert resolve(mr.make(path).task, None, {})


@pages_with("sh")
def test_a_pages_commands_run_in_order(page, cli, monkeypatch):
    monkeypatch.setattr(mr.Viewer, "wait", mr.Viewer.stop)  # or `play` would wait for Ctrl-C
    write_files(page)
    for words in commands(page):
        if words[0] == "mjxroll" and not NOT_RUN & set(words):
            code, _, errors = cli(*cut_short(words[1:]))
            assert code == 0, f"{shlex.join(words)}: {errors}"
        else:
            assert_all_it_names_exists(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_in_a_block_that_these_tests_pass_over(page):
    text = page.read_text("utf-8")
    assert set(FENCED.findall(text)) <= {"python", "yaml", "sh", "text"}
    assert not re.findall(r"\n\n {4}\S.*", FENCED.sub("", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = FENCED.sub("", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_readme_lists_every_page():
    text = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}) |" not in text] == []


def test_the_term_reference_is_current_and_has_every_term():
    written = runpy.run_path(str(ROOT / "docs" / "write_term_reference.py"))["page"]()
    assert (ROOT / "docs" / "terms.md").read_text("utf-8") == written
    assert sorted(re.findall(r"\*\*`(\w+)`", written)) == sorted(terms.__all__)
