"""The choice of a GPU, with PyTorch's answers replaced, and the number of threads."""

import os

import pytest
import torch

import congeal
from congeal import parallel
from congeal.nn import devices


@pytest.fixture
def two_gpus(monkeypatch):
    """Gives the list of devices on which the trial ran. It fails on those in the list beforehand."""
    tried, eye = [], torch.eye

    def trial(size, device):
        if device in tried:
            raise RuntimeError("CUDA error: no kernel image is available\nmore")
        tried.append(device)
        return eye(size)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "eye", trial)
    devices._fault.cache_clear()
    yield tried
    devices._fault.cache_clear()


@pytest.mark.parametrize(
    ("name", "rank", "chosen"), [("auto", 1, "cuda:1"), ("cuda", 2, "cuda:0"), ("cuda:0", 1, "cuda:0")]
)
def test_each_process_takes_its_own_gpu_and_tries_it_first(two_gpus, monkeypatch, name, rank, chosen):
    monkeypatch.setenv("LOCAL_RANK", str(rank))
    assert [str(devices.choose_device(name))] == two_gpus == [chosen]


def test_a_gpu_that_this_build_cannot_run_is_not_chosen(two_gpus, caplog):
    two_gpus.append("cuda:0")
    assert devices.choose_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(congeal.InputError, match="no kernel image"):
        devices.choose_device("cuda")


def test_pytorch_keeps_to_the_quota(monkeypatch):
    chosen = []
    monkeypatch.setattr(parallel, "usable_cores", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    devices.choose_device("cpu")
    assert chosen == [3]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # On forking a process that has threads.
def test_a_forked_worker_tries_the_gpu_for_itself(two_gpus):
    assert devices.choose_device("auto").type == "cuda"
    if not (child := os.fork()):
        os._exit(devices.choose_device("auto").type != "cpu")
    assert os.waitpid(child, 0)[1] == 0
