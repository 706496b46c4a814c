"""Vectorized 64-bit hashes of join keys and units. Equal hashes do not imply equal keys."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from metrics_core.records.batch import Array
from metrics_core.validation.arrays import to_numpy

type Keys = Sequence[pa.Array]
"""One array per key column."""

MULTIPLIER = 0x9E3779B97F4A7C15
# Small enough for the intermediate arrays to stay in the CPU cache.
_CHUNK_ROW_COUNT = 1 << 15
_BLOCK_BYTES = 64
_WORD_MULTIPLIERS = np.random.PCG64(0).random_raw(_BLOCK_BYTES // 4) | np.uint64(1)
# Row n has the 32-bit masks that keep the first n bytes of a block.
_BLOCK_MASKS = (np.tri(_BLOCK_BYTES + 1, _BLOCK_BYTES, -1, np.uint8) * 255).view(np.uint32)


def hash_keys(keys: Keys) -> Array:
    """Return a uint64 hash of each row. A hash depends on the types of `keys`."""
    hashes = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        for start in range(0, len(key), _CHUNK_ROW_COUNT):
            stop = start + _CHUNK_ROW_COUNT
            _add_column(hashes[start:stop], key[start:stop])
            _mix_bits(hashes[start:stop])
    return hashes


def has_offsets(data_type: pa.DataType) -> bool:
    return pa.types.is_string(data_type) or pa.types.is_binary(data_type)


def get_bytes(array: pa.Array) -> tuple[Array, Array]:
    """Return the offsets of a string or binary array, and the data from the first offset on."""
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset)
    return offsets, np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]


def get_fixed_width_bytes(array: pa.Array) -> Array:
    width = array.type.byte_width
    return np.frombuffer(array.buffers()[1], np.uint8, len(array) * width, array.offset * width)


def _mix_bits(hashes: Array) -> None:
    for _ in range(2):
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(MULTIPLIER)


def _add_column(hashes: Array, key: pa.Array) -> None:
    if key.null_count:
        # The bytes under a null are arbitrary.
        if key.null_count < len(key):
            is_valid = to_numpy(key.is_valid())
            valid_hashes = hashes[is_valid]
            _add_column(valid_hashes, key.drop_null())
            hashes[is_valid] = valid_hashes
    elif has_offsets(key.type):
        _add_bytes(hashes, *get_bytes(key))
    elif pa.types.is_boolean(key.type):
        hashes += to_numpy(key)
    elif pa.types.is_large_string(key.type) or pa.types.is_large_binary(key.type):
        _add_column(hashes, key.cast(pa.binary()))
    else:
        width, data = key.type.byte_width, get_fixed_width_bytes(key)
        if width in (1, 2, 4, 8):
            hashes += data.view(f"u{width}")
        else:
            _add_bytes(hashes, np.arange(len(key) + 1) * width, data)


def _add_bytes(hashes: Array, offsets: Array, data: Array) -> None:
    """Add each value's length, and the dot product of its 32-bit words with random multipliers."""
    lengths = np.diff(offsets)
    hashes += lengths.astype(np.uint64)
    width = int(lengths.max())
    if width <= _BLOCK_BYTES and not width % 4 and width * len(hashes) == len(data):
        hashes += _multiply_words(data.view(np.uint32).reshape(len(hashes), width // 4))
        return
    padded = np.concatenate([data, np.zeros(_BLOCK_BYTES, np.uint8)])
    starts = offsets[:-1] - offsets[0]
    hashes += _hash_block(padded, starts, lengths)
    indices = np.arange(len(hashes))
    for start in range(_BLOCK_BYTES, width, _BLOCK_BYTES):
        indices = indices[lengths[indices] > start]
        selected = hashes[indices]
        _mix_bits(selected)
        selected += _hash_block(padded, starts[indices] + start, lengths[indices] - start)
        hashes[indices] = selected


def _hash_block(padded: Array, starts: Array, lengths: Array) -> Array:
    """Hash up to `_BLOCK_BYTES` of the `lengths` bytes at `starts`. Zero padding adds nothing."""
    word_count = -(-min(int(lengths.max()), _BLOCK_BYTES) // 4)
    # Element i is the block that starts at byte i.
    blocks: Array = np.ndarray(len(padded) - _BLOCK_BYTES + 1, f"V{4 * word_count}", padded, 0, 1)
    words = blocks[starts].view(np.uint32).reshape(len(starts), word_count)
    words &= _BLOCK_MASKS[:, :word_count].take(lengths, axis=0, mode="clip")
    return _multiply_words(words)


def _multiply_words(words: Array) -> Array:
    return np.vecdot(words, _WORD_MULTIPLIERS[: words.shape[1]])
