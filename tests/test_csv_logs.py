"""CSV logs lose no row when a spreadsheet re-saves or locks them."""

import csv
from pathlib import Path

import pytest
from run_helpers import read_column, run_training
from stub_envs import ScriptedEnv

import drqn
from drqn.loggers.csv_logger import CsvLogger
from drqn.storage.csv_format import CsvFormat
from drqn.storage.csv_log import drop_rows_after

COLUMNS = {"seconds": "seconds", "score": "score"}
# The re-saved file as (retained text, text after the checkpoint at step 1800), and the text of one appended row.
RESAVED_FILES = {
    "crlf": ("steps,seconds,score\r\n1800,7.23,10\r\n", "2000,8,11\r\n", "1900,7.5,12\r\n"),
    "bom": ("\ufeffsteps,seconds,score\n1800,7.23,10\n", "2000,8,11\n", "1900,7.5,12\n"),
    "decimal commas": ("steps;seconds;score\n1.800;7,23;10\n", "2.000;8;11\n", "1900;7,5;12\n"),
    "semicolons": ("steps;seconds;score\n1800;7.23;10\n", "2000;8;11\n", "1900;7.5;12\n"),
    "quoted commas": ('steps,seconds,score\n1800,"7,23",10\n', "2000,8,11\n", '1900,"7,5",12\n'),
    "thousands": ('steps,seconds,score\n"1,800",7.23,10\n', '"2,000",8,11\n', "1900,7.5,12\n"),
    "exponents": ("steps\tseconds\tscore\n1.80E+03\t7.23\t10\n", "2.00E+03\t8\t11\n", "1900\t7.5\t12\n"),
    "reordered": ("score,Steps,note,seconds\n10,1800,café,7.23\n", "11,2000,,8\n", "12,1900,,7.5\n"),
    "title and total": ("Run 1\nsteps,seconds,score\n1800,7.23,10\nMean,,10\n", "2000,8,11\n", "1900,7.5,12\n"),
    "title with a steps field": ("steps,2000,\nsteps,seconds,score\n1800,7.23,10\n", "2000,8,11\n", "1900,7.5,12\n"),
    "wide title": ("a,b,c,steps\nsteps,seconds,score\n1800,7.23,10\n", "2000,8,11\n", "1900,7.5,12\n"),
    "unclosed quote": ('"Run 1\nsteps,seconds,score\n1800,7.23,10\n', "2000,8,11\n", "1900,7.5,12\n"),
    "multiline title": ('"a\nb",,\nsteps,seconds,score\n1800,7.23,10\n', "2000,8,11\n", "1900,7.5,12\n"),
    "mixed decimal marks": (
        "steps;seconds;score\n1700;7,23;1\n1750.0;8;1\n1.80E+03;8;1\n",
        "2000.0;8;11\n",
        "1900;7,5;12\n",
    ),
    "grouped steps": ("steps;seconds;score\n1.800;7.23;10\n", "2.000;8;11\n", "1900;7.5;12\n"),
    "millions": ("steps;seconds;score\n1800;7.23;10\n", "2.000.000;8;11\n", "1900;7.5;12\n"),
    "incomplete row": ("steps,seconds,score\n1800,7.23,10\n", "18", "1900,7.5,12\n"),
}


def rewind_and_append(text):
    path = Path("games.csv")
    path.write_bytes(text.encode())
    drop_rows_after(path, 1800)
    CsvLogger(path, "score", COLUMNS).write(1900, {"seconds": 7.5, "score": 12})
    return path.read_bytes().decode()


@pytest.mark.parametrize("name", RESAVED_FILES)
def test_rewind_and_append_follow_the_format_of_the_file(name):
    retained, dropped, appended = RESAVED_FILES[name]
    assert rewind_and_append(retained + dropped) == retained + appended


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("steps,seconds,score\n1800,7.23,10", "steps,seconds,score\n1800,7.23,10\n1900,7.5,12\n"),
        ("steps,seconds,score\n2000,8,11\n1800,7.23,10\n", "steps,seconds,score\n1800,7.23,10\n1900,7.5,12\n"),
        ("steps,score\n1800,10\n", "steps,score,seconds\n1800,10,\n1900,12,7.5\n"),
        ('"score", "steps"\n"10", "1,800"\n"11", "2,000"\n', 'score,steps,seconds\n10,"1,800",\n12,1900,7.5\n'),
        ("", "steps,seconds,score\n1900,7.5,12\n"),
    ],
    ids=["no final newline", "sorted descending", "deleted column", "space before quotes", "empty"],
)
def test_append_preserves_rows_of_an_edited_file(text, expected):
    assert rewind_and_append(text) == expected


@pytest.mark.parametrize("decimal_mark", ".,")
@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("1.5", 1.5),
        ("1,5", 1.5),
        ("0.125", 0.125),
        ("1800.000", 1800),
        ("1.800,5", 1800.5),
        ("1,800.5", 1800.5),
        ("18,00,000", 1.8e6),
        ("1 800", 1800),
        ("1.800E+03", 1800),
        ("1.2.3", None),
        ("", None),
    ],
)
def test_unambiguous_number_is_independent_of_the_decimal_mark(decimal_mark, field, expected):
    assert CsvFormat((), decimal_mark=decimal_mark).parse_number(field) == expected


@pytest.mark.parametrize("decimal_mark", ".,")
@pytest.mark.parametrize("fields", [["1.800", "2.000"], ["1,800", "2,000"], ["1800.0", "2000,000"]])
def test_step_counts_are_parsed_as_integers(decimal_mark, fields):
    assert CsvFormat((), decimal_mark=decimal_mark).parse_step_counts(fields) == [1800, 2000]


def test_resume_keeps_every_row_of_a_resaved_file(use_env):
    use_env(ScriptedEnv)
    path = Path(run_training(steps=32).run, "games.csv")
    rows = list(csv.reader(path.read_text().splitlines()))
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([*rows, [34, 1, 45, 3, 0]])
    drqn.train(restore=path.parent, steps=40)
    assert read_column(path.parent, "games.csv", "steps") == [8, 8, 16, 16, 24, 24, 32, 32, 40, 40]


def test_resume_rejects_a_file_without_a_steps_column(use_env):
    use_env(ScriptedEnv)
    path = Path(run_training(steps=8).run, "games.csv")
    path.write_text("Schritte,score\n8,45\n")
    with pytest.raises(drqn.BadInput, match=r"games\.csv has no header with a steps column"):
        drqn.train(restore=path.parent, steps=16)
    assert path.read_text() == "Schritte,score\n8,45\n"


@pytest.fixture
def locked_names(monkeypatch):
    """Opening a file whose name is in the returned set raises PermissionError."""
    names, real_open = set(), Path.open

    def open_unless_locked(path, *arguments, **options):
        if path.name in names:
            raise PermissionError("Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_locked)
    return names


@pytest.mark.parametrize("final_steps", [24, 32], ids=["finished run", "unfinished run"])
def test_rows_of_a_locked_file_are_written_by_a_later_resume(use_env, locked_names, capsys, final_steps):
    use_env(ScriptedEnv)
    run = run_training(steps=8).run
    locked_names.update(["games.csv", "checkpoints.csv"])
    drqn.train(restore=run, steps=16)
    drqn.train(restore=run, steps=24)
    assert capsys.readouterr().out.count("Cannot append to games.csv") == 1
    locked_names.clear()
    drqn.train(restore=run, steps=final_steps)
    expected_steps = list(range(8, final_steps + 1, 8))
    assert read_column(run, "games.csv", "steps") == sorted(2 * expected_steps)
    assert read_column(run, "checkpoints.csv", "steps") == expected_steps
    assert not list(Path(run).glob("*.pending.csv"))


def test_resume_rejects_a_locked_file_that_must_be_rewound(use_env, locked_names):
    use_env(ScriptedEnv)
    path = Path(run_training(steps=8).run, "games.csv")
    path.write_text(path.read_text() + "10,1,45,3,0\n")
    locked_names.add("games.csv")
    with pytest.raises(drqn.BadInput, match=r"games\.csv is locked"):
        drqn.train(restore=path.parent, steps=16)
