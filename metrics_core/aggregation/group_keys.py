"""Integer keys for slices, and sums by key."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from metrics_core.aggregation.grouped_sum import sum_by_index
from metrics_core.records.batch import Array, RowBatch

_MAX_DENSE_KEYS = 1 << 22
_MAX_COMPOSITE_KEYS = 1 << 14
_MAX_COMPOSITE_MEMBERS = 16
_MAX_RETAINED_VALUES = 1 << 15

SliceValue = tuple[str | None, ...]


def factorize_keys(keys: Array, key_count: int) -> tuple[Array, Array]:
    """Return the distinct `keys`, which lie in [0, `key_count`), and each key's index in them."""
    if key_count > max(_MAX_DENSE_KEYS, 4 * len(keys)):
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(key_count, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1).take(keys)


class Slicing(NamedTuple):
    """Row i of a batch is in the slice `values[codes[i]]`. Without columns, `codes` is None."""

    columns: list[str]
    codes: Array | None
    values: list[SliceValue]

    @classmethod
    def from_batch(cls, batch: RowBatch, columns: list[str]) -> Slicing:
        if not columns:
            return cls(columns, None, [()])
        codes, texts = batch.slices[columns[0]]
        values: list[SliceValue] = list(zip(texts))
        for column in columns[1:]:
            column_codes, texts = batch.slices[column]
            keys = codes.astype(np.int64) * len(texts) + column_codes
            distinct_keys, codes = factorize_keys(keys, len(values) * len(texts))
            prefixes, suffixes = np.divmod(distinct_keys, len(texts))
            values = [
                (*values[prefix], texts[suffix])
                for prefix, suffix in zip(prefixes.tolist(), suffixes.tolist(), strict=True)
            ]
        return cls(columns, codes, values)


@dataclass(frozen=True)
class CompositeKey:
    """The cross product of several slicings, so that one grouped sum serves all of them."""

    members: dict[int, list[SliceValue]]
    """The slices of each slicing, by its index. The slicing without columns has the index 0."""

    @property
    def size(self) -> int:
        return prod(map(len, self.members.values()))

    @property
    def is_sliced(self) -> bool:
        return 0 not in self.members

    def split(self, composite_codes: Array) -> Iterator[tuple[int, list[SliceValue], Array]]:
        """Yield each member's index, its slices, and its part of `composite_codes`."""
        codes = np.unravel_index(composite_codes, list(map(len, self.members.values())))
        return zip(self.members, self.members.values(), codes, strict=True)


class _SliceCodes(dict[SliceValue, int]):
    """Numbers the slices in the order of their first lookup."""

    def __missing__(self, value: SliceValue) -> int:
        return self.setdefault(value, len(self))


class CompositeEncoder:
    """Keeps the code of each slice across batches, whose own dictionaries differ."""

    def __init__(self, slicing_count: int, bucket_bin_count: int, slice_bin_count: int) -> None:
        self._codes = [_SliceCodes() for _ in range(slicing_count)]
        self._bucket_bin_count, self._slice_bin_count = bucket_bin_count, slice_bin_count

    def encode_rows(
        self, slicings: list[Slicing], row_count: int
    ) -> list[tuple[CompositeKey, Array]]:
        """Return keys that cover `slicings`, each with the code of every row."""
        mappings = []
        for known, slicing in zip(self._codes, slicings, strict=True):
            if len(known) > _MAX_RETAINED_VALUES:
                known.clear()
            mappings.append(np.fromiter(map(known.__getitem__, slicing.values), np.int32))
        sizes = [max(len(a), len(b)) for a, b in zip(self._codes, mappings, strict=True)]
        encoded = []
        for indices in self._group_slicings(sizes, row_count):
            codes, mapping = None, np.zeros(1, np.int32)
            for index in filter(None, indices):
                if codes is None:
                    codes = slicings[index].codes
                else:
                    codes = np.multiply(codes, len(mappings[index]), dtype=np.int32)
                    codes += slicings[index].codes
                mapping = (mapping[:, None] * len(self._codes[index]) + mappings[index]).ravel()
            key = CompositeKey({index: list(self._codes[index]) for index in indices})
            codes = np.zeros(row_count, np.int32) if codes is None else mapping.take(codes)
            encoded.append((key, codes))
        return encoded

    def _group_slicings(self, sizes: list[int], row_count: int) -> list[list[int]]:
        """Combine slicings into as few keys as keep each table of sums in the CPU cache."""
        groups, table_size = [[0]], self._bucket_bin_count
        max_size = min(_MAX_COMPOSITE_KEYS, 1 << row_count.bit_length() - 1)
        for index in sorted(range(1, len(sizes)), key=sizes.__getitem__):
            table_size *= sizes[index]
            separate_size = sizes[index] * self._slice_bin_count
            is_full = len(groups[-1]) == _MAX_COMPOSITE_MEMBERS
            if is_full or table_size > max(max_size, 2 * separate_size):
                groups.append([])
                table_size = separate_size
            groups[-1].append(index)
        return groups


class KeyedSums:
    """A row of sums for each key seen so far, in ascending order of the keys."""

    def __init__(self) -> None:
        self.keys: Array = np.empty(0, np.int64)
        self.sums: Array = np.empty((0, 0))

    def add(self, keys: Array, sums: Array) -> None:
        if np.array_equal(keys, self.keys):
            self.sums += sums
            return
        old_count = len(self.keys)
        all_keys = np.concatenate([self.keys, keys])
        self.keys, indices = factorize_keys(all_keys, int(all_keys.max()) + 1)
        total = sum_by_index(indices[old_count:], len(self.keys), sums)
        if old_count:
            total[indices[:old_count]] += self.sums
        self.sums = total
