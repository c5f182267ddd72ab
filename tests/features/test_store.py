"""Tests of `TokenVectors`."""

import tracemalloc

import numpy as np

from cookietheft.features.store import TokenVectors


def test_from_arrays_does_not_duplicate_streamed_vectors_in_memory():
    def make_vectors(row):
        return np.full((50 + row, 128), row, np.float16)

    tracemalloc.start()
    vectors = TokenVectors.from_arrays(map(make_vectors, range(200)))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1.3 * vectors.array.nbytes
    assert all(np.array_equal(vectors[row], make_vectors(row)) for row in range(200))
