"""Lays rows out for the pass by group, in which each lane of a register follows one group."""

import numpy as np

from estimix._core.kernel.interface cimport BLOCK, ROW_MULTIPLE

BUNDLE = ROW_MULTIPLE  # groups side by side
BLOCK_ROWS = BLOCK


def interleave(const Py_ssize_t[::1] codes, firsts, const Py_ssize_t[::1] strides, Py_ssize_t places):
    """The row at each place, or -1. A group's rows lie its stride apart, from its entry of `firsts`."""
    out = np.full(places, -1, np.intp)
    cdef Py_ssize_t[::1] rows = out, ahead = np.array(firsts, np.intp)
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            rows[ahead[codes[i]]] = i
            ahead[codes[i]] += strides[codes[i]]
    return out
