"""Counts the usable CPUs, and runs the steps of one sequential read in parallel."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_MAX_THREAD_COUNT = 16
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def get_cpu_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the usable CPU count, including a container's quota, which `os` ignores."""
    cpu_count = os.process_cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = map(
                int, " ".join((cgroup / name).read_text() for name in names).split()
            )
            cpu_count = min(cpu_count, math.ceil(quota / period)) if quota > 0 else cpu_count
    return min(cpu_count, _MAX_THREAD_COUNT)


def map_in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Generator[R]:
    """Yield `function(item)` for each item, with at most `thread_count` items read ahead."""
    if thread_count == 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(thread_count, "biasgate-reader") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
