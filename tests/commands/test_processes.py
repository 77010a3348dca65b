import math
import multiprocessing
import time

import pytest

from congeal.errors import RunError
from congeal.runs.processes import process_pool


def test_large_items_and_results_come_back_in_order():
    items = [bytes([97 + k]) * 2_000_000 for k in range(20)]
    with process_pool("congeal.parallel") as pool:
        assert list(pool.map(bytes.upper, items)) == [item.upper() for item in items]
    assert not multiprocessing.active_children()


def test_a_workers_error_is_raised_in_the_parent_and_the_pool_goes_on():
    with process_pool("congeal.parallel") as pool:
        with pytest.raises(ValueError, match=r"math domain|nonnegative"):
            list(pool.map(math.sqrt, [4, -1]))
        assert list(pool.map(math.sqrt, [4, 9])) == [2, 3]


def test_a_worker_that_is_killed_at_any_moment_ends_the_work():
    def killing(delay):
        for count in range(10_000):
            if count == 2:
                while not (workers := multiprocessing.active_children()):
                    time.sleep(0.0005)
                time.sleep(delay)
                workers[0].kill()
            yield 3_000_000  # A result of this size is still being written when its worker dies.

    for delay in [0, 0.001, 0.003, 0.01, 0.03, 0.3]:
        with pytest.raises(RunError, match="worker process died"), process_pool("congeal.parallel") as pool:
            sum(map(len, pool.map(bytes, killing(delay))))
