"""Dask and torchrun, with real processes on 127.0.0.1."""

import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
import tifffile
from drawn import congeal_command, parts, records_of, save_all, similarity, spread
from processes import free_port, posix_only, running, wait_for, written
from scenes import eight_bit, scene, view
from tiled import grid_places, tiles_at

import congeal
from congeal.io.atomic import beside
from congeal.runs.cluster import connected

pytestmark = posix_only
LOCAL = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@pytest.fixture
def scheduler(tmp_path):
    port, file = free_port(), tmp_path / "scheduler.json"
    with running("-m", "distributed.cli.dask_scheduler", *LOCAL, "--port", port, "--scheduler-file", file) as process:
        wait_for(file.exists, process)
        yield f"tcp://127.0.0.1:{port}"


def test_a_cluster_that_loses_a_worker_gives_a_local_runs_results(scheduler, model, tmp_path):
    images = parts(12, seed=3)[0] + [np.zeros((50, 50), np.uint8)]
    words, out = ("align", save_all(tmp_path / "in", images * 40), "--model", model, "--fast"), tmp_path / "out"
    worker = "-m", "distributed.cli.dask_worker", scheduler, *LOCAL, "--no-nanny", "--nthreads", 1
    with ExitStack() as stack:
        doomed = stack.enter_context(running(*worker, "--local-directory", tmp_path))
        run = stack.enter_context(running("-m", "congeal", *words, "--scheduler", scheduler, "-o", out))
        wait_for(lambda: written(out), run)
        doomed.kill()
        assert len(written(out)) < 480
        stack.enter_context(running(*worker, "--local-directory", tmp_path))
        assert run.wait(120) == 3, run.stderr.read()
    congeal_command(*words, "-o", tmp_path / "local")
    for ours, local in zip(records_of(out), records_of(tmp_path / "local"), strict=True):
        np.testing.assert_allclose(ours.pop("matrix", 0), local.pop("matrix", 0), atol=1e-3)
        assert ours == local | {"score": pytest.approx(local["score"], abs=2e-4)}
    assert len(written(out)) == 480


def test_every_folder_command_gives_the_same_on_a_cluster(scheduler, tmp_path, monkeypatch):
    images = [eight_bit(view(scene(), similarity(shift=(x, 1)), (96, 96))) for x in range(5)]
    frames, stack = save_all(tmp_path / "in", images), tmp_path / "in.tif"
    tifffile.imwrite(stack, np.stack(images), photometric="minisblack")
    commands = {
        "pairs": ("register", frames / "0.png", frames, "--canvas", "common"),
        "frames": ("register", frames),
        "stack": ("register", stack),
        "compare": ("compare", frames / "0.png", frames),
        "apply": ("apply", tmp_path / "local/frames", frames),
    }
    for name, words in commands.items():
        congeal_command(*words, "-o", tmp_path / "local" / name)
    monkeypatch.setattr("congeal.runs.runner.in_parallel", None)  # So that nothing is done in this process.
    worker = "-m", "distributed.cli.dask_worker", scheduler, *LOCAL, "--no-nanny", "--nthreads", 2
    with running(*worker, "--local-directory", tmp_path):
        for name, words in commands.items():
            out, local = tmp_path / name, tmp_path / "local" / name
            assert congeal_command(*words, "--scheduler", scheduler, "-o", out).exit_code == 0
            assert records_of(out) == records_of(local)
            for image in (local / "images").iterdir():
                assert (out / "images" / image.name).read_bytes() == image.read_bytes()


def test_a_timeout_in_the_work_itself_is_passed_on(scheduler, tmp_path):
    def timed_out(_):
        raise TimeoutError("of the network drive")

    worker = "-m", "distributed.cli.dask_worker", scheduler, *LOCAL, "--no-nanny", "--nthreads", 1
    with (
        running(*worker, "--local-directory", tmp_path),
        connected(scheduler) as on_cluster,
        pytest.raises(TimeoutError, match="network drive"),
    ):
        list(on_cluster(timed_out, [1]))


def test_a_cluster_without_workers_ends_the_run_and_one_machine_carries_on(scheduler, model, tmp_path):
    impatient = "from congeal.runs import cluster; cluster._PATIENCE_SECONDS = 1; import congeal.__main__"
    words = "align", save_all(tmp_path / "in", parts(3)[0]), "--model", model, "-o", tmp_path / "out"
    with running("-c", impatient, *words, "--scheduler", scheduler) as process:
        assert "no workers" in process.communicate()[1].splitlines()[-1]
    assert process.returncode == 1
    assert congeal_command(*words).exit_code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
def test_torchrun_survives_a_killed_process_and_finds_a_local_fits_poses(aligned, model, tmp_path):
    folder, _, poses, _ = aligned
    file = tmp_path / "model.safetensors"
    launch = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"
    words = "-m", "congeal", "fit", folder, "-o", file
    with running(*launch, "--master-port", free_port(), *words, GLOO_SOCKET_IFNAME="lo") as process:
        wait_for(lambda: beside(file, "fit").exists() and beside(file, "fit").stat().st_size > 10**6, process)
        psutil.Process(process.pid).children()[-1].kill()
        assert process.wait(60) != 0
    with running(*launch, "--master-port", free_port(), *words, GLOO_SOCKET_IFNAME="lo") as process:
        said = process.communicate()[1]
    assert "from step" in said
    assert "Finding" not in said
    assert process.returncode == 0
    for fast, pixels in (False, 0.5), (True, 3):
        found = [
            congeal.load(each).align(folder / f"{i}.png", fast=fast).transform
            for each in (file, model)
            for i in range(4)
        ]
        assert spread(found, poses[:4] * 2) < pixels


def test_a_cluster_stitches_as_one_machine_does(scheduler, tmp_path):
    words = "stitch", save_all(tmp_path / "in", tiles_at(grid_places(3, 2)))
    worker = "-m", "distributed.cli.dask_worker", scheduler, *LOCAL, "--no-nanny", "--nthreads", 1
    with running(*worker, "--local-directory", tmp_path):
        assert congeal_command(*words, "--scheduler", scheduler, "-o", tmp_path / "out").exit_code == 0
    congeal_command(*words, "-o", tmp_path / "local")
    ours, local = ([each["matrix"] for each in records_of(tmp_path / name)] for name in ("out", "local"))
    np.testing.assert_allclose(ours, local, atol=1e-3)
