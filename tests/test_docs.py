"""The README and the pages under docs/."""

import argparse
import re
import runpy
import shlex
from pathlib import Path

import pytest

from mucil_jax.cli import commands
from mucil_jax.cli.common import split_flags
from mucil_jax.config.resolving import keys
from mucil_jax.methods.registry import _BUILT_IN, METHODS

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))
CHANGELOG = ROOT / "CHANGELOG.md"
# The pages that are written by hand and describe today's product.
MANUAL = [README, *(page for page in PAGES if page.name != "api.md")]
MOST_WORDS = 26_000


def prose(page):
    """Returns a page's text without its code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def relative_links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", prose(page))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """Returns the anchors that GitHub makes from a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def code_spans():
    return [span for page in MANUAL for span in re.findall(r"`([^`]+)`", prose(page))]


def command_lines():
    """Returns the arguments of each `mucil` command in the manual's shell blocks."""
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL)
    blocks = "".join(re.findall(r"^```bash\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE))
    lines = re.findall(r"^mucil ([^>\n]+)", blocks.replace("\\\n", " "), flags=re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def flags_of(parser):
    """Returns the long flags of a parser and of all its subcommands."""
    flags = {flag for action in parser._actions for flag in action.option_strings if flag.startswith("--")}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            flags = flags.union(*map(flags_of, action.choices.values()))
    return flags


@pytest.fixture
def parser(monkeypatch):
    """The parser of the `mucil` command."""
    monkeypatch.setattr(commands, "execute", lambda parser, _: parser)
    return commands.main([])


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "build_api_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["build"](), "Run scripts/build_api_reference.py."


@pytest.mark.parametrize("page", [README, CHANGELOG, *PAGES], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES} - set(relative_links(README)) == set()


def test_the_manual_stays_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in [*MANUAL, CHANGELOG]) < MOST_WORDS


def test_every_command_in_the_manual_parses(parser):
    assert command_lines()
    for arguments in command_lines():
        parser.parse_args(split_flags(arguments)[0])


def test_every_python_block_in_the_manual_compiles():
    text = "".join(page.read_text(encoding="utf-8") for page in MANUAL)
    blocks = re.findall(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE)
    assert blocks
    for block in blocks:
        compile(block, "the manual", "exec")


def test_the_manual_names_every_flag_and_no_other(parser):
    spans = [span for span in code_spans() if span.startswith(("--", "mucil "))]
    text = " ".join([*spans, *map(" ".join, command_lines())])
    obvious = {"--help", "--version", "--records"}
    assert set(re.findall(r"--[a-z][a-z0-9-]*", text)) | obvious == flags_of(parser)


def test_the_manual_names_every_config_key_and_no_other():
    known = set(keys()).union(*(METHODS[name].defaults for name in _BUILT_IN))
    sections = "|".join({key.partition(".")[0] for key in known if "." in key})
    spans = code_spans()
    named = set(re.findall(rf"(?<![\w/])(?:{sections})\.[a-z_]+", " ".join(spans)))
    files = {"data.yaml", "model.json", "train.csv"}
    assert named - known - files == set()
    assert {key for key in known - named if key.removeprefix("options.") not in spans} == set()


def test_the_pages_that_the_code_names_exist():
    sources = [path for folder in ("mucil_jax", "configs", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    named = {page for path in sources for page in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8"))}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []
