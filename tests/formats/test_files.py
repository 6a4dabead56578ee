import signal
import subprocess
import sys

import pytest

import memplan as mp
from memplan.common.files import MAX_TEXT_BYTES, write_files
from tests.formats.samples import saved


def write_in_child(preparation, first, second):
    script = f"""
import os, resource, signal, sys
from pathlib import Path
from memplan.common.files import write_files
{preparation}
write_files({{Path(sys.argv[1]): "new", Path(sys.argv[2]): "new" * 10_000}})
"""
    return subprocess.run([sys.executable, "-c", script, first, second], capture_output=True, text=True)


def test_running_out_of_room_leaves_every_file_as_it_was(tmp_path):
    paths = [saved(tmp_path, name, "old") for name in ("small", "large")]
    child = write_in_child("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", *paths)
    assert f"File too large: '{paths[1]}'" in child.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"small": "old", "large": "old"}


def test_a_kill_while_writing_leaves_no_half_written_output(tmp_path):
    old, new = saved(tmp_path, "old", "old"), tmp_path / "new"
    child = write_in_child("os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)", old, new)
    assert child.returncode == -signal.SIGKILL
    assert old.read_text() == "old"
    assert not new.exists()


def test_a_link_stays_a_link_and_permissions_are_kept(tmp_path):
    target, link = saved(tmp_path, "target", "old"), tmp_path / "link"
    target.chmod(0o640)
    link.symlink_to(target)
    write_files({link: "new"})
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


@pytest.mark.parametrize("name", ["huge.csv", "huge.json"])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(mp.InvalidInput, match="the limit is 1,073,741,824"):
        mp.read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent.csv", {}, "No such file"),
        ("folder.json", {}, "not a regular file"),
        ("a.xlsx", {}, "Use one of .csv, .json, .pickle, .pkl, .ir, .onnx, .tflite"),
        ("a.json", {"ends": "inclusive"}, "`ends` does not apply"),
        ("a.csv", {"dims": {"batch": 1}}, "`dims` does not apply"),
    ],
)
def test_read_says_what_is_wrong_with_a_path_or_an_option(tmp_path, name, options, message):
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(mp.InvalidInput, match=f"{name}: .*{message}"):
        mp.read(str(tmp_path / name), **options)
