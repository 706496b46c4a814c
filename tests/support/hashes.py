"""Forces collisions between the hashes of join keys or units."""

import numpy as np

from metrics_core.backends import key_hash

_mix_bits = key_hash._mix_bits


def truncate_hashes(monkeypatch, bit_count):
    def mix_and_truncate(hashes):
        _mix_bits(hashes)
        hashes &= np.uint64(((1 << bit_count) - 1) << (64 - bit_count))

    monkeypatch.setattr(key_hash, "_mix_bits", mix_and_truncate)
