"""What every folder command gets from the runner: a choice of workers, and resuming after a plan."""

import os
import threading

import pytest
from drawn import congeal_command, records_of, save_all, similarity
from scenes import eight_bit, scene, view

from congeal import cores
from congeal.io.results.images import ImageWriter
from congeal.runs import sequence


@pytest.fixture
def frames(tmp_path):
    return save_all(tmp_path / "in", [eight_bit(view(scene(), similarity(shift=(x, 1)), (96, 96))) for x in range(9)])


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/jobs/7", {"jobs/cpu.max": "200000 100000", "jobs/7/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ("", {}, 8),
    ],
)
def test_the_default_number_of_workers_respects_a_quota(membership, files, expected, tmp_path, monkeypatch):
    for name, content in (files | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert cores.usable_cores.__wrapped__() == expected


@pytest.mark.parametrize("command", ["pairs", "sequence", "compare"])
def test_workers_change_the_threads_and_not_the_records(command, frames, tmp_path, monkeypatch):
    words = {
        "pairs": ("register", frames / "0.png"),
        "sequence": ("register",),
        "compare": ("compare", frames / "0.png"),
    }
    threads, write = set(), ImageWriter.write

    def noted(*given):
        threads.add(threading.current_thread())
        return write(*given)

    monkeypatch.setattr(ImageWriter, "write", noted)
    assert congeal_command(*words[command], frames, "--workers", 1, "-o", tmp_path / "one").exit_code == 0
    assert threads == {threading.current_thread()}
    threads.clear()
    congeal_command(*words[command], frames, "--workers", 3, "-o", tmp_path / "three")
    assert 1 <= len(threads) <= 3 and threading.current_thread() not in threads
    assert records_of(tmp_path / "one") == records_of(tmp_path / "three")


@pytest.mark.parametrize("pairs", [False, True])
def test_a_run_that_stops_while_writing_does_not_estimate_again(pairs, frames, tmp_path, monkeypatch):
    words = "register", *[frames / "0.png"] * pairs, frames, "--canvas", "union", "--workers", 1, "-o"
    whole, out, write = tmp_path / "whole", tmp_path / "out", ImageWriter.write
    congeal_command(*words, whole)

    def interrupted(writer, source, *rest):
        if source.name == "5.png":
            raise KeyboardInterrupt
        return write(writer, source, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(ImageWriter, "write", interrupted)
        assert congeal_command(*words, out).exit_code == 130
    first = (out / "images/1.png").stat().st_mtime_ns
    monkeypatch.setattr(sequence, "stabilize", None)
    monkeypatch.setattr("congeal.runs.pairs.register", None)
    assert congeal_command(*words, out).exit_code == 0
    assert (out / "images/1.png").stat().st_mtime_ns == first
    for name in "transforms.jsonl", "run.json", "images/8.png":
        assert (out / name).read_bytes() == (whole / name).read_bytes()
