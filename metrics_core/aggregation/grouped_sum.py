"""Sums by integer key, as products with a sparse matrix.

Unlike `numpy.bincount` and `numpy.add.at`, such a product releases the GIL.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array, csc_array

from metrics_core.records.batch import Array

type Term = tuple[Array | None, Array | None]
"""A value per row, as the product of two float64 factors. None stands for 1."""


@lru_cache(maxsize=4)
def _create_constants(size: int) -> tuple[Array, Array]:
    return np.ones(size), np.arange(size, dtype=np.int32)


def _get_constants(size: int) -> tuple[Array, Array]:
    """Return `size` ones and the numbers below `size`. All threads share them."""
    ones, numbers = _create_constants(max(1 << (size - 1).bit_length(), 1 << 14))
    return ones[:size], numbers[:size]


@lru_cache(maxsize=64)
def _create_empty_matrix(key_count: int, row_count: int) -> coo_array:
    return coo_array((key_count, row_count))


def sum_terms(keys: Array, key_count: int, terms: Iterable[Term]) -> Iterator[Array]:
    """Yield the sum of each term for every key. The product of its factors is never stored."""
    ones, rows = _get_constants(len(keys))
    keys = keys.astype(np.int32, copy=False)
    # The product checks no bounds, and the constructor would scan the coordinates four times.
    if keys.view(np.uint32).max(initial=0) >= key_count:
        raise IndexError(f"a key is outside [0, key_count={key_count})")
    matrix = copy(_create_empty_matrix(key_count, len(keys)))
    matrix.coords = keys, rows
    for first, second in terms:
        matrix.data = ones if first is None else first
        yield np.atleast_1d(matrix @ (ones if second is None else second))


def count_keys(keys: Array, key_count: int) -> Array:
    """Return the number of occurrences of every key, as float64."""
    return next(sum_terms(keys, key_count, [(None, None)]))


def sum_by_index(indices: Array, group_count: int, values: Array) -> Array:
    """Sum the rows of the matrix `values` that have the same index."""
    ones, column_starts = _get_constants(len(indices) + 1)
    one_hot = ones[1:], indices.astype(np.int32, copy=False), column_starts
    return csc_array(one_hot, (group_count, len(indices))) @ values
