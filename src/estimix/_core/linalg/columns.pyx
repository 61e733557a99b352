"""Scans of float64 data that need no temporary array."""

cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

cnp.import_array()


cdef inline uint64_t carry(const char* value) noexcept nogil:
    """A word whose top bit is set if the exponent is all ones. Integer tests vectorise; isfinite does not."""
    cdef uint64_t bits
    memcpy(&bits, value, 8)
    return (bits & 0x7FF0000000000000ULL) + 0x0010000000000000ULL


cdef bint finite_run(const char* data, Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
    cdef uint64_t seen = 0
    cdef Py_ssize_t i
    if stride == 8:
        for i in range(count):
            seen |= carry(data + 8 * i)
    else:
        for i in range(count):
            seen |= carry(data + stride * i)
    return seen >> 63 == 0


cdef check_floats(cnp.ndarray values, int most_dimensions):
    if cnp.PyArray_TYPE(values) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISNOTSWAPPED(values):
        raise TypeError("Expected native float64 values.")
    if not 1 <= values.ndim <= most_dimensions:
        raise ValueError(f"Expected at most {most_dimensions} dimensions, not {values.ndim}.")


def all_finite(cnp.ndarray values not None):
    """Whether a vector or matrix, with any strides, is free of NaN and infinity."""
    check_floats(values, 2)
    cdef const char* data = cnp.PyArray_BYTES(values)
    cdef int inner
    cdef Py_ssize_t i
    if values.ndim == 1:
        return finite_run(data, values.shape[0], values.strides[0])
    if cnp.PyArray_ISONESEGMENT(values):
        return finite_run(data, cnp.PyArray_SIZE(values), 8)
    inner = abs(values.strides[1]) < abs(values.strides[0])
    for i in range(values.shape[1 - inner]):
        if not finite_run(data + i * values.strides[1 - inner], values.shape[inner], values.strides[inner]):
            return False
    return True


def is_constant(cnp.ndarray values not None):
    """Whether every entry of a vector equals the first."""
    check_floats(values, 1)
    cdef const char* data = cnp.PyArray_BYTES(values)
    cdef Py_ssize_t i
    for i in range(1, values.shape[0]):
        if (<const double*>(data + i * values.strides[0]))[0] != (<const double*>data)[0]:
            return False
    return True
