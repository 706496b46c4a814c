"""Distributes the decoding and processing of batches over threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from threading import Condition, Event

import numpy as np

from metrics_core.sources.cancellation import POLL_INTERVAL_SECONDS, stop_event


class _StreamQueue[T]:
    """Requeues a stream after each batch, so that threads share even a single row group."""

    def __init__(self, streams: Iterable[Iterator[T]]) -> None:
        self._waiting, self._active_count = deque(streams), 0
        self.stopped = Event()
        self._changed = Condition()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                while self._active_count and not self._waiting and not self.stopped.is_set():
                    self._changed.wait(POLL_INTERVAL_SECONDS)
                if self.stopped.is_set() or not self._waiting:
                    return
                stream = self._waiting.popleft()
                self._active_count += 1
            batch = next(stream, None)
            with self._changed:
                self._active_count -= 1
                if batch is not None:
                    self._waiting.appendleft(stream)
                self._changed.notify_all()
            if batch is not None:
                yield batch

    def stop(self) -> None:
        with self._changed:
            self.stopped.set()
            self._changed.notify_all()


def map_batches_in_threads[T, R](
    streams: Iterable[Iterator[T]], function: Callable[[Iterable[T]], R], thread_count: int
) -> list[R]:
    """Call `function` once per thread, including this one, with the batches that it dequeues."""
    streams = list(streams)
    queue = _StreamQueue(streams)
    # Freeing a block raises glibc's dynamic mmap threshold to its size, so that batch-sized
    # arrays reuse heap memory and cause no page faults.
    np.empty(31 << 20, np.uint8)

    results: dict[int, R] = {}
    errors: list[BaseException] = []

    def run_worker(index: int) -> None:
        stop_event.set(queue.stopped)
        try:
            results[index] = function(queue)
        except BaseException as error:
            errors.append(error)
            queue.stop()

    with ThreadPoolExecutor(max(thread_count - 1, 1), "biasgate") as pool:
        try:
            futures = [
                pool.submit(copy_context().run, run_worker, n) for n in range(1, thread_count)
            ]
            copy_context().run(run_worker, 0)
            while wait(futures, POLL_INTERVAL_SECONDS).not_done:
                pass
        finally:
            queue.stop()
    if errors:
        # The traceback keeps suspended generators alive, and with them their temporary files.
        for stream in streams:
            if isinstance(stream, Generator):
                stream.close()
        # An interrupt takes precedence. Otherwise the first error caused the others.
        raise min(errors, key=lambda error: isinstance(error, Exception))
    return [results[index] for index in range(thread_count)]
