"""Each fault is really caused, in a real process."""

import shutil
import signal

import numpy as np
import psutil
import pytest
import tifffile
from drawn import congeal_command, parts, records_of, refusal, save_all, similarity
from processes import posix_only, running, wait_for, written
from scenes import eight_bit, scene, view

import congeal
from congeal.collection.encoder import checkpoint
from congeal.collection.rate import polar_training
from congeal.io.atomic import beside
from congeal.parallel import worker_count
from congeal.runs import align

pytestmark = posix_only


def copies(path, folder, count):
    folder.mkdir()
    for index in range(count):
        shutil.copyfile(path, folder / f"{index}.png")
    return folder


@pytest.fixture
def commands(tmp_path, model):
    pair = save_all(tmp_path / "pair", [eight_bit(view(scene(), similarity(shift=(x, 1)), (96, 96))) for x in (0, 2.5)])
    many = copies(pair / "1.png", tmp_path / "many", 60)
    screws = copies(save_all(tmp_path / "part", parts(1)[0]) / "0.png", tmp_path / "parts", 600)
    return {
        "align": ("align", screws, "--model", model, "--fast"),
        "register": ("register", pair / "0.png", many),
        "compare": ("compare", copies(pair / "0.png", tmp_path / "before", 60), many),
    }


@pytest.mark.parametrize(
    ("command", "stop"), [("align", "SIGKILL"), ("align", "SIGINT"), ("register", "SIGKILL"), ("compare", "SIGINT")]
)
def test_a_stopped_run_keeps_its_work_and_locks_its_folder_while_it_lives(commands, tmp_path, command, stop):
    words, out = commands[command], tmp_path / "out"
    with running("-m", "congeal", *words, "-o", out) as process:
        wait_for(lambda: written(out) and (out / ".congeal/journal.jsonl").stat().st_size > 2000, process)
        process.send_signal(signal.SIGSTOP)
        assert "another congeal" in refusal(congeal_command(*words, "-o", out), 1)
        process.send_signal(getattr(signal, stop))
        process.send_signal(signal.SIGCONT)
        message = process.communicate()[1]
    assert stop == "SIGKILL" or (process.returncode, message.splitlines()[-1][:20]) == (130, "congeal: interrupted")
    first = written(out)["0.png"]
    assert congeal_command(*words, "-o", out).exit_code == 0
    assert written(out)["0.png"] == first
    assert {record["file"] for record in records_of(out)} == {path.name for path in (out / "images").iterdir()}
    assert len(records_of(out)) == (600 if command == "align" else 60)


def test_a_file_that_vanishes_is_an_error_until_it_is_back(commands, tmp_path):
    words, out, last = commands["register"], tmp_path / "out", tmp_path / "many/59.png"
    with running("-m", "congeal", *words, "-o", out) as process:
        wait_for(lambda: written(out), process)
        last.rename(tmp_path / "away")
        assert process.wait() == 3
    assert records_of(out)[-1]["reason"] == "No such file or directory"
    (tmp_path / "away").rename(last)
    assert congeal_command(*words, "-o", out).exit_code == 0


@pytest.mark.skipif(worker_count() < 2, reason="one core gets no worker processes")
def test_a_stacks_worker_that_dies_ends_the_run_clearly(tmp_path):
    frames = np.stack([view(scene(), similarity(shift=(x, 0)), (128, 128)) for x in (0, 1.5, 3)])
    tifffile.imwrite(tmp_path / "in.tif", np.tile(frames, (200, 1, 1)), photometric="minisblack")
    words = "register", tmp_path / "in.tif", "-o", tmp_path / "out"
    with running("-m", "congeal", *words) as process:

        def workers():
            return [worker for server in psutil.Process(process.pid).children() for worker in server.children()]

        wait_for(workers, process)
        workers()[0].kill()
        assert "a worker process died" in process.communicate()[1].splitlines()[-1]
    assert process.returncode == 1
    assert congeal_command(*words).exit_code == 0


@pytest.mark.skipif(worker_count() < 2, reason="one core gets no worker processes")
def test_a_large_runs_processes_give_what_threads_give(tmp_path, model, monkeypatch):
    words = "align", save_all(tmp_path / "in", parts(9, seed=3)[0]), "--model", model, "--fast", "-o"
    congeal_command(*words, tmp_path / "threads")
    monkeypatch.setattr(align, "_MANY", 9)
    monkeypatch.setattr(align, "open_image", None)  # Only in this process.
    assert congeal_command(*words, tmp_path / "processes").exit_code == 0
    np.testing.assert_allclose(
        *([r["matrix"] for r in records_of(tmp_path / name)] for name in ("threads", "processes")), atol=1e-3
    )


def test_a_killed_fit_carries_on_and_ends_as_a_whole_one_does(tmp_path, monkeypatch):
    folder, file = save_all(tmp_path / "in", parts(20, size=(64, 64))[0]), tmp_path / "model.safetensors"
    shortened = (
        "from congeal.cli import main; from congeal.collection.rate import polar_training\n"
        "from congeal.collection.encoder import checkpoint\n"
        "checkpoint._SECONDS_BETWEEN_SAVES, polar_training.steps_for = 0.1, lambda _: 40\n"
    )
    with running("-c", shortened + "main()", "fit", folder, "--method", "rate", "-o", file) as process:
        wait_for(lambda: beside(file, "fit").exists() and beside(file, "fit").stat().st_size > 10**5, process)
    for module, name in (checkpoint, "_SECONDS_BETWEEN_SAVES"), (polar_training, "steps_for"):
        monkeypatch.setattr(module, name, getattr(module, name))
    exec(shortened, {})
    result = congeal_command("fit", folder, "--method", "rate", "-o", file)
    assert "from step" in result.stderr
    congeal.fit(folder, method="rate").save(tmp_path / "whole")
    assert file.read_bytes() == (tmp_path / "whole").read_bytes()
    assert not beside(file, "fit").exists()


@pytest.mark.skipif(worker_count() < 2, reason="one core gets no worker processes")
def test_worker_processes_start_under_a_long_temporary_folder(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", np.array([view(scene(), size=(64, 64))] * 100))
    (long := tmp_path / ("x" * 120)).mkdir()
    with running("-m", "congeal", "register", tmp_path / "in.tif", "-o", tmp_path / "out", TMPDIR=str(long)) as process:
        assert process.wait(120) == 0, process.stderr.read()
