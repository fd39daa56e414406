"""Experiment trackers, with the real libraries offline, and what a run records about itself."""

import json
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from run_helpers import FIXTURES, TINY_SETTINGS, format_flags, read_events, read_table, run_training
from stub_envs import ScriptedEnv
from tensorboard.plugins.hparams import metadata
from usage_error_helpers import assert_usage_error

import drqn
from drqn.cli.main import main
from drqn.loggers import tracker, tracker_worker
from drqn.storage import provenance
from drqn.storage.checkpoint import read_saved_steps

# Without updates, since only the logging is tested.
SETTINGS = {"steps": 20, "test_step": 10, "eval_freq": 20, "eval_episodes": 1}


@pytest.fixture(autouse=True)
def use_local_trackers(tmp_path, monkeypatch, use_env, eager_execution):
    use_env(ScriptedEnv)
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_", "OTEL_"))]:
        monkeypatch.delenv(name)
    variables = {"WANDB_MODE": "offline", "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path / 'mlflow.db'}"}
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path / "wandb-home") for kind in ("CACHE", "CONFIG", "DATA")}
    variables |= {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def use_worker(monkeypatch, source):
    monkeypatch.setattr(tracker, "WORKER_COMMAND", [sys.executable, "-c", source])


def read_wandb_records(path):
    """A short .wandb file is a 7-byte header, then records with a checksum, a length and a type before each."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset, records = path.read_bytes(), 7, []
    assert len(data) < 32_768  # Beyond one block, records are split.
    while offset < len(data):
        length = int.from_bytes(data[offset + 4 : offset + 6], "little")
        records.append(Record.FromString(data[offset + 7 : offset + 7 + length]))
        offset += 7 + length
    return records


def parse_wandb_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def test_wandb_receives_settings_and_metrics_and_a_resume_keeps_the_id(capfd):
    run_training(track="wandb", run_name="a/b", gamma=0.5, **SETTINGS)
    drqn.train(run_name="a/b", steps=30, track="wandb")
    assert "--track" not in "".join(capfd.readouterr())
    first, second = map(read_wandb_records, sorted(Path("wandb").glob("offline-run-*/*.wandb")))
    runs = [next(record.run for record in records if record.HasField("run")) for records in (first, second)]
    assert runs[0].run_id == runs[1].run_id
    assert (runs[0].display_name, runs[0].project) == ("a/b", "drqn")
    assert "--gamma=0.5" in runs[0].notes
    assert parse_wandb_items(item for record in first for item in record.config.update)["gamma"] == 0.5
    rows = [parse_wandb_items(record.history.item) for record in first + second if record.HasField("history")]
    assert [(row["steps"], row["ep_mean_reward"]) for row in rows if "epsilon" in row] == [(10, 45), (20, 45), (30, 45)]
    assert [(row["steps"], row["eval/score"]) for row in rows if "eval/score" in row] == [(20, 45)]


def test_mlflow_receives_settings_and_metrics_and_a_resume_continues_its_run(capfd):
    run_training(track="mlflow", run_name="a'b", gamma=0.5, **SETTINGS)
    drqn.train(run_name="a'b", steps=30, track="mlflow")
    assert "--track" not in "".join(capfd.readouterr())
    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("drqn").experiment_id])
    assert (run.info.run_name, run.info.status) == ("a'b", "FINISHED")
    assert run.data.params.items() >= {"gamma": "0.5", "steps": "20", "drqn_version": drqn.__version__}.items()
    assert {name: value for name, value in run.data.tags.items() if "resumed" in name} == {"resumed.steps": "30"}
    history = client.get_metric_history(run.info.run_id, "ep_mean_reward")
    assert sorted((metric.step, metric.value) for metric in history) == [(10, 45), (20, 45), (30, 45)]
    assert run.data.metrics["eval/score"] == 45


def test_library_error_is_reported_and_the_run_finishes(monkeypatch, capfd):
    monkeypatch.setenv("WANDB_PROJECT", "invalid/name")
    assert run_training(track="wandb", **SETTINGS).steps == 20
    assert "--track=wandb failed. UsageError" in capfd.readouterr().err


def test_tracker_that_exits_is_reported_once(monkeypatch, capsys):
    use_worker(monkeypatch, "raise SystemExit(3)")
    assert run_training(track="mlflow", **SETTINGS).steps == 20
    assert capsys.readouterr().out.count("--track=mlflow may lack metrics") == 1


def test_tracker_that_hangs_blocks_neither_writes_nor_closing(monkeypatch, capsys):
    use_worker(monkeypatch, "import time; time.sleep(600)")
    monkeypatch.setattr(tracker, "CLOSE_TIMEOUT_SECONDS", 0.2)
    start_time, logger = time.monotonic(), tracker.TrackerLogger("wandb", "0", "name", {}, "")
    for step in range(100):  # More than a pipe holds.
        logger.write(step, {"x" * 10_000: 1})
    logger.close("FINISHED")
    assert time.monotonic() - start_time < 100
    assert capsys.readouterr().out.count("did not finish within 0.2 seconds") == 1


def test_tracker_receives_the_status_of_a_failed_or_interrupted_run(monkeypatch):
    use_worker(monkeypatch, "import sys; print(next(x for x in sys.stdin if 'status' in x), file=open('status', 'w'))")
    with pytest.raises(ZeroDivisionError):
        run_training(track="wandb", on_summary=lambda row: 1 / 0, **SETTINGS)
    assert json.loads(Path("status").read_text()) == {"status": "FAILED"}
    with pytest.raises(drqn.Interrupted):
        run_training(track="wandb", on_summary=lambda row: signal.raise_signal(signal.SIGINT), **SETTINGS)
    assert json.loads(Path("status").read_text()) == {"status": "KILLED"}


def test_worker_disables_telemetry_unless_the_user_enables_it(monkeypatch):
    monkeypatch.setattr(os, "environ", {"WANDB_ERROR_REPORTING": "true"})
    tracker_worker.disable_telemetry()
    assert os.environ == {"WANDB_ERROR_REPORTING": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}


def test_saved_files_never_start_a_tracker(monkeypatch, capsys):
    use_worker(monkeypatch, "import sys; open('starts', 'a').write('x'); any('status' in x for x in sys.stdin)")
    result = run_training(track="wandb", **SETTINGS)
    drqn.train(restore=result.run, steps=22)
    assert "unless you pass --track" in capsys.readouterr().out
    drqn.train(config=Path(result.run, "settings.json"))
    drqn.train(net_path=result.model, steps=2)
    assert Path("starts").read_text() == "x"


@pytest.mark.parametrize("command", [[], ["sweep", "--dry_run"]], ids=["train", "sweep"])
def test_settings_file_cannot_name_a_tracker(command):
    Path("a.toml").write_text('track = "wandb"')
    assert_usage_error(*command, "--config=a.toml", match="Pass --track as a flag")


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_missing_extra_is_rejected_with_the_install_command(monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    assert_usage_error(f"--track={name}", match=rf'pip install "\.\[{name}\]"')


def test_moved_run_keeps_its_tracking_id_and_a_copy_gets_another():
    run = Path(shutil.copytree(FIXTURES / "format-1" / "dqn", "run"))
    run_id = provenance.claim_tracking_id(run)
    assert provenance.claim_tracking_id(run) == run_id
    assert provenance.claim_tracking_id(Path(shutil.copytree(run, "copy"))) != run_id
    assert provenance.claim_tracking_id(run.rename("moved")) == run_id
    Path("moved", provenance.TRACKING_FILE).write_text('{"id": "\' or 1", "run": "absent"}')
    assert provenance.claim_tracking_id(Path("moved")).isalnum()


def test_run_records_the_version_and_a_command_that_repeats_it():
    settings = {name: value for name, value in TINY_SETTINGS.items() if name != "steps"}
    assert main([*format_flags(**settings), "--steps=4", "--run_name=my run", "--gamma_schedule=0:0.5,9:0.9"]) == 0
    run = Path(drqn.train(run_name="my run", steps=6).run)
    first, second = map(json.loads, (run / "commands.jsonl").read_text().splitlines())
    assert (first["steps"], first["drqn"], second["steps"]) == (0, drqn.__version__, 4)
    assert second["command"] == "drqn --run_name='my run' --steps=6"
    assert main([*shlex.split(first["command"])[1:], "--model_dir=repeat"]) == 0
    original, repeated = (json.loads((path / "settings.json").read_text()) for path in (run, Path("repeat/my run")))
    assert repeated == original | {"steps": 4}


def test_tensorboard_has_the_name_and_the_applied_settings_of_a_run():
    run_training(run_name="baseline", gamma=0.5, steps=2)
    run_training(run_name="baseline", model_dir="other", steps=2)
    assert {path.name for path in Path("out").glob("*/*/*")} == {"baseline", "baseline_2"}
    (directory,) = Path("out").glob("*/*/baseline")
    content = read_events(directory).PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (values["gamma"].number_value, values["conv_layers"].string_value) == (0.5, "8x4x4")
    assert "clip_range" not in values


def test_on_evaluation_receives_each_row_and_can_stop_the_run():
    rows = []
    result = run_training(
        eval_freq=10, eval_episodes=1, on_evaluation=lambda row: rows.append(row) or row["steps"] == 20
    )
    assert read_saved_steps(Path(result.run)) == 20
    saved_rows = [
        {name: float(text) for name, text in row.items()} for row in read_table(result.run, "evaluations.csv")
    ]
    assert rows == [pytest.approx(row) for row in saved_rows]
    assert [row["score"] for row in rows] == [45, 45]


def test_custom_logger_receives_the_scalars_of_summaries_and_evaluations():
    class ListLogger(list):
        def write(self, step, metrics):
            self.append((step, metrics))

    logger = ListLogger()
    run_training(loggers=[logger], **SETTINGS)
    assert [(step, "eval/score" in metrics) for step, metrics in logger] == [(10, False), (20, False), (20, True)]
    assert {type(value) for _, metrics in logger for value in metrics.values()} == {float}
    for arguments in ({"loggers": logger}, {"loggers": [ListLogger]}, {"on_evaluation": 3}):
        with pytest.raises(drqn.BadInput, match=f"{next(iter(arguments))} must be"):
            drqn.train(**arguments)
