"""The docs name only flags, files and headings that exist."""

import re
import runpy
from pathlib import Path

import pytest

from drqn.commands import export_options
from drqn.config.loading import PUBLIC_SETTINGS, normalize_name
from drqn.reports.options import REPORT_OPTIONS
from drqn.sweeps.options import OPTIONS

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAG = re.compile(r"(?<![\w-])--([A-Za-z][\w-]*)")
# Matches another program's command line, up to its end or to an invocation of drqn.
OTHER_COMMAND = re.compile(
    r"\b(pipx?|uvx?|venv|git|docker|tensorboard|pytest|ruff|mypy|sbatch|SBATCH|ray [a-z-]+)\b"
    r"(?:(?! drqn | main\.py)[^`;&|\n])*"
)
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_unknown_flags(text):
    benchmark_source = "".join(script.read_text("utf-8") for script in ROOT.glob("benchmarks/*.py"))
    benchmark_flags = map(normalize_name, re.findall(r'add_argument\(\s*"--([\w-]+)"', benchmark_source))
    known_names = {
        *PUBLIC_SETTINGS,
        *OPTIONS,
        *export_options.OPTIONS,
        "help",
        "help_all",
        "version",
        "label",
        *REPORT_OPTIONS,
        *benchmark_flags,
    }
    return {flag for flag in FLAG.findall(OTHER_COMMAND.sub("", text)) if normalize_name(flag) not in known_names}


def strip_code_blocks(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", strip_code_blocks(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_settings_page_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs" / "make_settings.py"))
    assert script["PAGE_PATH"].read_text("utf-8") == script["format_page"](), "Run: python docs/make_settings.py"


@parametrize_pages
def test_documented_flags_exist(page):
    assert not find_unknown_flags(page.read_text("utf-8"))


def test_flags_of_other_programs_are_ignored():
    text = "`tensorboard --logdir=out`, `--stepz`, `--Network-Type`, `uv run --frozen drqn --sead=1`"
    assert find_unknown_flags(text) == {"stepz", "sead"}


@parametrize_pages
def test_relative_links_resolve(page):
    for link in re.findall(r'(?:\]\(|src="|href=")(?!\w+:)([^)"\s]+)', strip_code_blocks(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor and target.suffix == ".md":
            assert anchor in list_anchors(target), link
