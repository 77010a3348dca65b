"""Progress and cancelling in the Python calls."""

import threading

import pytest
from drawn import parts, similarity
from scenes import scene, view

import congeal

FRAMES = [view(scene(), similarity(shift=(x, 0)), (96, 96)) for x in range(4)]
CALLS = {
    "fit": lambda **given: congeal.fit(parts(5)[0], features="gradients", **given),
    "stabilize": lambda **given: congeal.stabilize(FRAMES, **given),
    "compare": lambda **given: congeal.compare(FRAMES[0], FRAMES[1:], **given),
}


@pytest.mark.parametrize(
    ("call", "last"),
    [
        ("fit", ("Reading a sample", 5, 5)),
        ("stabilize", ("Finding the motion", 4, 4)),
        ("compare", ("Comparing", 3, 3)),
    ],
)
def test_progress_counts_up_in_the_callers_thread(call, last):
    heard, threads = [], set()

    def listen(task, done, total):
        heard.append((task, done, total))
        threads.add(threading.current_thread())

    CALLS[call](progress=listen)
    assert last in heard
    assert heard[0][1] == 0 and all(0 <= done <= total for _, done, total in heard)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("call", CALLS)
def test_an_exception_from_the_callback_cancels(call):
    heard = []

    def cancel(task, done, total):
        heard.append(done)
        if done:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        CALLS[call](progress=cancel)
    assert sum(map(bool, heard)) == 1


@pytest.mark.parametrize("call", CALLS)
def test_progress_must_be_a_function(call):
    with pytest.raises(congeal.InputError, match="progress must be a function"):
        CALLS[call](progress=True)
