"""The help texts, the command table, and the parser of commands with positional arguments."""

import re

import pytest

from drqn.cli.flags import COMMON_SETTINGS, parse_command
from drqn.cli.main import COMMANDS, main
from drqn.errors import BadInput
from drqn.sweeps.options import OPTIONS

MAX_HELP_LINES = 60


def get_help(arguments, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    return capsys.readouterr().out


def test_short_help_lists_every_command_and_the_common_settings(capsys, monkeypatch):
    text = get_help(["-h"], capsys, monkeypatch)
    assert len(text.splitlines()) <= MAX_HELP_LINES
    assert all(f"\n  {name} " in text for name in COMMANDS)
    assert set(re.findall(r"(?m)^  --(\w+)", text)) == {*COMMON_SETTINGS, "help_all", "version"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_its_own_help(name, capsys, monkeypatch):
    text = get_help([name, "-h"], capsys, monkeypatch)
    assert re.match(rf"usage: .* {name} ", text)
    assert len(text.splitlines()) <= MAX_HELP_LINES + 10


def test_misspelled_command_gets_a_suggestion(capsys):
    assert main(["reprot", "runs"]) == 2
    assert "Did you mean report?" in capsys.readouterr().err


def test_parse_command_separates_operands_from_flags():
    arguments = ["a", "--dry-run", "b", "–retries=3", "c"]
    assert parse_command(arguments, "drqn x", "", "", OPTIONS) == (["a", "b", "c"], {"dry_run": "True", "retries": "3"})
    assert parse_command([], "drqn x", "", "", OPTIONS) == ([], {})
    with pytest.raises(BadInput, match=r"drqn x has no flag --retires\. Did you mean --retries"):
        parse_command(["a", "--retires=3"], "drqn x", "", "", OPTIONS)
