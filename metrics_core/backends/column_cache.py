"""Keeps the decoded columns of partitions, so that a later pass decodes only the other columns."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from metrics_core.aggregation.quantiles import RowCountMismatchError
from metrics_core.backends.batch_cache import MemoryBudget
from metrics_core.sources.base import Partition


class ColumnCache:
    def __init__(self, budget: MemoryBudget, categorical: Sequence[str]) -> None:
        self._budget, self.categorical = budget, categorical
        self._tables: dict[Partition, list[pa.Table]] = {}

    def read(
        self, partition: Partition, names: list[str], should_store: bool
    ) -> Iterator[pa.Table]:
        """Yield the columns `names`. With `should_store`, keep them if that saves work."""
        if partition in self._tables:
            return self._complete_columns(partition, self._tables[partition], names)
        tables = partition.read(names, self.categorical)
        if not should_store or (partition.is_plain and all(map(partition.is_plain, names))):
            return tables
        return self._store_tables(partition, tables)

    def discard(self, partition: Partition) -> None:
        self._budget.release(sum(table.nbytes for table in self._tables.pop(partition, ())))

    def _store_tables(self, partition: Partition, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        stored = self._tables[partition] = []
        for table in tables:
            if not self._budget.reserve(table.nbytes):
                self.discard(partition)
                stored.clear()
                yield table
                yield from tables
                return
            stored.append(table)
            yield table

    def _complete_columns(
        self, partition: Partition, stored: list[pa.Table], names: list[str]
    ) -> Iterator[pa.Table]:
        if not stored:
            return
        if not (absent := [name for name in names if name not in stored[0].column_names]):
            yield from (table.select(names) for table in stored)
            return
        # The batches of a partition may differ in type, so they are not concatenated in advance.
        pending = stored[::-1]
        for table in partition.read(absent, self.categorical):
            offset = 0
            while offset < len(table):
                if not pending:
                    raise RowCountMismatchError
                cached = pending.pop()
                part = table[offset : offset + len(cached)]
                if len(part) < len(cached):
                    pending.append(cached[len(part) :])
                for name in set(names) - set(absent):
                    part = part.append_column(name, cached[name][: len(part)])
                offset += len(part)
                yield part.select(names)
        if any(map(len, pending)):
            raise RowCountMismatchError
