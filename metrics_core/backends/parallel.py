"""Parallel loops that may be nested: inside a worker thread, a loop runs on that thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from metrics_core.backends.thread_pool import map_batches_in_threads
from metrics_core.records.batch import Array
from metrics_core.sources.cancellation import raise_if_stopped, stop_event

# Each further part costs a serial pass over the values.
_MAX_SORT_PART_COUNT = 4
_MIN_SORT_PART_SIZE = 1 << 17


def for_each_batch[T](
    streams: Iterable[Iterator[T]], function: Callable[[T], object], thread_count: int
) -> None:
    def process_batches(batches: Iterable[T]) -> None:
        for batch in batches:
            raise_if_stopped()
            function(batch)

    if stop_event.get() is None:
        map_batches_in_threads(streams, process_batches, thread_count)
    else:
        process_batches(chain.from_iterable(streams))


def for_each_item[T](
    items: Sequence[T], function: Callable[[T], object], thread_count: int
) -> None:
    for_each_batch([iter([item]) for item in items], function, min(thread_count, len(items)) or 1)


def sort_in_threads(values: Array, thread_count: int) -> None:
    """Sort `values` in place."""
    part_count = min(thread_count, len(values) // _MIN_SORT_PART_SIZE + 1, _MAX_SORT_PART_COUNT)
    bounds = np.linspace(0, len(values), part_count + 1, dtype=int)
    for start, stop in pairwise(bounds[:-1]):
        values[start:].partition(stop - start)
    for_each_item(np.split(values, bounds[1:-1]), np.ndarray.sort, thread_count)
