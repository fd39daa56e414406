"""Error handling for corrupt, truncated, unsupported or unsafe input files, and for invalid output paths."""

import dataclasses
import gzip
import io
import json
import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from run_helpers import ORIGINALS, TINY_SETTINGS, format_flags, needs_originals, run_training
from usage_error_helpers import assert_usage_error

import drqn
from drqn.storage.checkpoint import read_checkpoint, write_checkpoint
from drqn.storage.logs import TENSORBOARD_DIRECTORY_KEY
from drqn.storage.tf1_import import CHECKPOINT_FILE_NAMES

MODEL_PATH, STATE_PATH = Path("run/model.keras"), Path("run/checkpoint/state.npz")
PLAY_FLAGS = ("--train=False", "--episodes=1", "--max_steps=2")
RESUME_FLAGS = ("--restore=run", "--steps=100")
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated by half": lambda data: data[: len(data) // 2],
    "truncated by one byte": lambda data: data[:-1],
    "flip_byte byte": lambda data: flip_byte(data, len(data) // 2),
    "zeros": lambda data: bytes(len(data)),
    "html": lambda data: b"<html>Not found</html>",
}


@pytest.fixture(scope="module")
def intact_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    return run_training(steps=20, model_dir=directory, log_dir=directory / "logs").run


@pytest.fixture
def run(intact_run):
    return shutil.copytree(intact_run, Path("run"))


@pytest.fixture
def tf1_directory():
    with tarfile.open(ORIGINALS / "drqn_cpu.tar.gz") as archive:
        archive.extractall(filter="data")
    return Path("net")


def flip_byte(data, offset):
    return data[:offset] + bytes([data[offset] ^ 0xFF]) + data[offset + 1 :]


def rewrite_zip_member(path, name, transform):
    """Applies `transform` to one member of a zip file, and recomputes the checksums."""
    with zipfile.ZipFile(path) as archive:
        members = {member_name: archive.read(member_name) for member_name in archive.namelist()}
    members[name] = transform(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member_name, data in members.items():
            archive.writestr(member_name, data)


def change_header(path, settings=None, **fields):
    def update_header(data):
        header = json.loads(data)
        return json.dumps(header | fields | {"settings": header["settings"] | (settings or {})})

    rewrite_zip_member(path, "drqn.json" if path == MODEL_PATH else "state.json", update_header)


def create_tar_info(name, **attributes):
    info = tarfile.TarInfo(name)
    for key, value in attributes.items():
        setattr(info, key, value)
    return info


def write_tar_headers(*members):
    """Writes a.tar.gz with the headers of `members` and no file data."""
    Path("a.tar.gz").write_bytes(gzip.compress(b"".join(info.tobuf(tarfile.GNU_FORMAT) for info in members)))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("pattern", ["model.keras", "checkpoint/state.npz", "checkpoint/replay-*"])
def test_error_names_the_corrupt_file(run, pattern, corruption):
    (path,) = run.glob(pattern)
    data = path.read_bytes()
    if corruption == "flip_byte byte" and path == STATE_PATH:  # The middle may be padding.
        path.write_bytes(flip_byte(data, data.index(b"format_version")))
    else:
        path.write_bytes(CORRUPTIONS[corruption](data))
    commands = [(*PLAY_FLAGS, "--net_path=run"), ("--net_path=run",)] if path == MODEL_PATH else [RESUME_FLAGS]
    for arguments in commands:
        assert_usage_error(*arguments, match=f"{path.name} is damaged")


def test_flipped_byte_never_silently_changes_a_checkpoint(run):
    expected, data = dataclasses.asdict(read_checkpoint(run)), STATE_PATH.read_bytes()
    central_directory_offsets = range(data.index(b"PK\1\2"), len(data), 7)
    for offset in [*range(0, len(data), len(data) // 100), *central_directory_offsets]:
        STATE_PATH.write_bytes(flip_byte(data, offset))
        try:
            np.testing.assert_equal(dataclasses.asdict(read_checkpoint(run)), expected)
        except drqn.BadInput as error:
            assert "is damaged" in str(error) or "limit" in str(error)


def test_error_names_the_missing_file(run):
    next(run.glob("checkpoint/replay-*")).unlink()
    assert_usage_error(*RESUME_FLAGS, match="replay-.* cannot be read.*--net_path")
    MODEL_PATH.unlink()
    assert_usage_error(*PLAY_FLAGS, "--net_path=run", match="no model.keras")
    STATE_PATH.unlink()
    assert_usage_error(*RESUME_FLAGS, match="no checkpoint/state.npz")
    assert_usage_error("--model_dir=.", "--run_name=run", match="another --run_name")


@pytest.mark.parametrize(
    ("path", "arguments"), [(MODEL_PATH, (*PLAY_FLAGS, "--net_path=run")), (STATE_PATH, RESUME_FLAGS)]
)
def test_unknown_setting_or_newer_format_version_is_rejected(run, path, arguments):
    change_header(path, {"future_setting": True})
    assert_usage_error(*arguments, match=f"{path.name}.*'future_setting'. Upgrade")
    change_header(path, format_version=3)
    assert_usage_error(*arguments, match=f"{path.name}.*format version 3.*Upgrade")


def test_wrong_file_type_is_rejected(run):
    Path("empty").mkdir()
    with zipfile.ZipFile("other.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    for path, match in {
        "other.keras": "not a drqn model",
        STATE_PATH: "not a drqn model",
        "run/settings.json": "not a drqn model",
        "empty": "contains no model",
        ".": "run directories, such as run",
        "run/modle.keras": "Did you mean model.keras",
        f"{MODEL_PATH}/x": "does not exist|cannot be read",
        "a" * 300: "does not exist|cannot be read",
    }.items():
        assert_usage_error(*PLAY_FLAGS, f"--net_path={path}", match=match)
    assert_usage_error(f"--restore={'a' * 300}/b", match="--restore")
    assert_usage_error("--restore=other.keras", match="--net_path")
    shutil.copy(MODEL_PATH, STATE_PATH)
    assert_usage_error(*RESUME_FLAGS, match="not a checkpoint")


@pytest.mark.parametrize(
    ("settings", "match"),
    [
        ({"dense_layers": [17]}, "model.keras is damaged"),
        ({"gamma": 7}, "model.keras.*--gamma"),
        ({"dense_layers": [16384] * 9}, "weights, and the limit"),
        ({"env_name": "os:system"}, "requires importing code, which a file cannot request"),
    ],
)
def test_model_with_invalid_settings_is_rejected(run, settings, match):
    change_header(MODEL_PATH, settings)
    assert_usage_error(*PLAY_FLAGS, "--net_path=run", match=match)


def test_oversized_files_are_rejected(run, monkeypatch):
    monkeypatch.setattr("drqn.storage.files.MAX_UNPACKED_BYTES", 1000)
    assert_usage_error(*RESUME_FLAGS, match="uncompressed size exceeds the limit")
    monkeypatch.setattr("drqn.storage.model_file.MAX_BYTES", 1000)
    assert_usage_error(*PLAY_FLAGS, "--net_path=run", match="over the limit")


def test_load_ignores_paths_and_code_references_in_a_model(run):
    path_settings = dict.fromkeys(
        ("model_dir", "log_dir", "video", "retro_integration", "config", "restore"), "injected_path"
    )
    change_header(MODEL_PATH, path_settings)
    malicious_config = {"module": "os", "class_name": "mkdir", "config": {"path": "injected_path"}}
    rewrite_zip_member(MODEL_PATH, "config.json", lambda _: json.dumps(malicious_config))
    config = drqn.load(run).config
    assert "injected_path" not in [getattr(config, name) for name in path_settings]
    assert not Path("injected_path").exists()


def test_a_checkpoint_is_never_unpickled(run):
    pickled = io.BytesIO()
    np.save(pickled, np.array([Path("x")], object))
    rewrite_zip_member(STATE_PATH, "0.npy", lambda _: pickled.getvalue())
    assert_usage_error(*RESUME_FLAGS, match="state.npz is damaged.*allow_pickle")


def test_resume_does_not_truncate_events_of_another_run(run):
    events = Path("other/project/1/events.out.tfevents.1")
    events.parent.mkdir(parents=True)
    events.write_text("unchanged")
    checkpoint = read_checkpoint(run)
    checkpoint.logs.update({"run": str(run.resolve()), TENSORBOARD_DIRECTORY_KEY: str(events.parent.resolve())})
    write_checkpoint(run, checkpoint)
    drqn.train(restore=run, steps=22)
    assert events.read_text() == "unchanged"


@pytest.mark.parametrize("flag", ["model_dir", "log_dir"])
def test_uncreatable_output_directory_is_rejected(flag):
    Path("file").touch()
    Path("dangling").symlink_to("nowhere")
    for path in ("file", "file/below", "dangling", "a" * 256, "a/" * 2000):
        assert_usage_error(*format_flags(**TINY_SETTINGS | {flag: path}), match=f"--{flag}")


@pytest.mark.skipif(sys.platform != "linux", reason="Other platforms allow only Unicode file names.")
def test_non_utf8_log_dir_is_rejected():
    assert_usage_error(*format_flags(**TINY_SETTINGS, log_dir=os.fsdecode(b"caf\xe9")), match="UTF-8.*--log_dir")


def test_run_name_of_an_existing_non_run_path_is_rejected():
    Path("file").touch()
    Path("dangling").symlink_to("nowhere")
    for path in ("notes/a.txt", "old/checkpoint"):
        Path(path).parent.mkdir()
        Path(path).touch()
    for name in ("file", "dangling", "notes", "old"):
        assert_usage_error(*format_flags(**TINY_SETTINGS, model_dir=".", run_name=name), match="another --run_name")


def test_unwritable_video_path_is_rejected(run):
    Path("directory.mp4").mkdir()
    for path in ("a.avi", "a", "directory.mp4", f"{MODEL_PATH}/a.mp4", "a" * 300 + ".mp4"):
        assert_usage_error(*PLAY_FLAGS, "--net_path=run", f"--video={path}", match="--video")


@pytest.mark.parametrize(
    ("members", "match"),
    [
        ([create_tar_info("../outside"), create_tar_info("/outside")], "no .index"),
        (
            [create_tar_info(name, type=tarfile.SYMTYPE, linkname="../outside") for name in CHECKPOINT_FILE_NAMES],
            "no .index",
        ),
        ([create_tar_info(name, type=tarfile.FIFOTYPE) for name in CHECKPOINT_FILE_NAMES], "no .index"),
        ([create_tar_info("a/.index"), create_tar_info("b/.meta")], "several checkpoints"),
        ([create_tar_info(".index", size=3 * 10**9)], "limit of 2 GB"),
        ([create_tar_info("replay.npy", size=10**12)], "limit of 8 GB"),
        ([create_tar_info("name", type=tarfile.GNUTYPE_LONGNAME, size=10**10)], "oversized header"),
        ([create_tar_info("a")] * 101, "over 100 files"),
        ([create_tar_info(name) for name in CHECKPOINT_FILE_NAMES], "is damaged"),
    ],
)
def test_unsafe_or_oversized_archive_is_rejected(monkeypatch, members, match):
    monkeypatch.setattr("drqn.storage.tf1_import.MAX_MEMBERS", 100)
    write_tar_headers(*members)
    assert_usage_error(*PLAY_FLAGS, "--net_path=a.tar.gz", "--env_name=Breakout", match=f"a.tar.gz.*{match}")


@needs_originals
class TestTf1Checkpoints:
    @pytest.mark.parametrize("corruption", CORRUPTIONS)
    def test_corrupt_archive_is_rejected(self, corruption):
        Path("a.tgz").write_bytes(CORRUPTIONS[corruption]((ORIGINALS / "drqn_cpu.tar.gz").read_bytes()))
        assert_usage_error(*PLAY_FLAGS, "--net_path=a.tgz", "--env_name=Breakout", match="a.tgz is damaged")

    @pytest.mark.parametrize("file_name", CHECKPOINT_FILE_NAMES)
    def test_truncated_or_missing_file_is_rejected(self, tf1_directory, file_name):
        data = (tf1_directory / file_name).read_bytes()
        for size in (len(data) // 4, 0):
            (tf1_directory / file_name).write_bytes(data[:size])
            assert_usage_error(*PLAY_FLAGS, "--net_path=net", "--env_name=Breakout", match="net is damaged")
        (tf1_directory / file_name).unlink()
        assert_usage_error(*PLAY_FLAGS, "--net_path=net", "--env_name=Breakout", match=f"it has no {file_name}")

    def test_archive_member_paths_cannot_escape_the_extraction_directory(self, tf1_directory, monkeypatch):
        Path("scratch").mkdir()
        monkeypatch.setattr("tempfile.tempdir", str(Path("scratch").resolve()))
        with tarfile.open("a.tar", "w") as archive:
            for name in (*CHECKPOINT_FILE_NAMES, "checkpoint"):
                archive.add(tf1_directory / name, f"../{name}")
        assert drqn.load("a.tar").config.is_recurrent
        assert not any(Path("scratch").iterdir())

    def test_retro_model_is_rejected(self, tf1_directory):
        graph = tf.compat.v1.MetaGraphDef.FromString((tf1_directory / ".meta").read_bytes())
        (input_node,) = (node for node in graph.graph_def.node if node.name == "input_state")
        height, width = input_node.attr["shape"].shape.dim[-2:]
        height.size, width.size = 120, 160
        (tf1_directory / ".meta").write_bytes(graph.SerializeToString())
        assert_usage_error(*PLAY_FLAGS, "--net_path=net", match="Retro models.*not supported.*Train a new model")

    def test_missing_or_mismatched_env_name_is_rejected(self, tf1_directory):
        assert_usage_error(
            *PLAY_FLAGS, "--net_path=net/checkpoint", match="does not record its environment. Pass --env_name"
        )
        assert_usage_error("--net_path=net/.index", match="does not record its environment. Pass --env_name")
        assert_usage_error(*PLAY_FLAGS, "--net_path=net", "--env_name=Pong", match="Env spec mismatch")

    def test_restore_error_suggests_net_path(self, tf1_directory):
        assert_usage_error("--restore=net", match="TensorFlow 1 checkpoint.*--net_path")
        assert_usage_error("--restore=True", "--model_dir=net", match="TensorFlow 1 checkpoint.*--net_path")
