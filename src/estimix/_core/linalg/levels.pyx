"""Passes over rows that each belong to one level of several factors.

``codes`` has a row for each factor. The levels of all the factors are numbered in one sequence.
"""

from libc.stdint cimport int64_t

import numpy as np

cdef extern from *:
    """
    #if defined(__GNUC__)
    #define prefetch(address) __builtin_prefetch(address)
    #else
    #define prefetch(address) ((void)0)
    #endif
    """
    void prefetch(const void* address) noexcept nogil

cdef enum:
    AHEAD = 16  # rows; a level's values take about so long to arrive from a distant cache
    WIDEST = 8  # columns in a sweep, so that a row's values fit in registers

SWEEP_WIDTH = WIDEST


cdef struct Sweep:
    double* columns
    const Py_ssize_t* codes
    const double* weights
    Py_ssize_t n
    Py_ssize_t factors
    double* effects
    double* sums
    double* squares


cdef inline void fetch(const double* level, Py_ssize_t width) noexcept nogil:
    prefetch(level)
    prefetch(level + width - 1)


cdef inline void gather(Sweep s, bint has_step, Py_ssize_t width) noexcept nogil:
    """Subtracts the later factors' effects, and adds up the rows by the first factor."""
    cdef double[WIDEST] row, squares
    cdef double weight
    cdef double* level
    cdef Py_ssize_t i, j, f
    for j in range(width):
        squares[j] = 0
    for i in range(s.n):
        fetch(s.effects + s.codes[min(i + AHEAD, s.n - 1)] * width, width)
        weight = 1 if s.weights == NULL else s.weights[i]
        for j in range(width):
            row[j] = s.columns[j * s.n + i]
            squares[j] += weight * row[j] * row[j]
        if has_step:
            for f in range(1, s.factors):
                level = s.effects + s.codes[f * s.n + i] * width
                for j in range(width):
                    row[j] -= level[j]
            for j in range(width):
                s.columns[j * s.n + i] = row[j]
        level = s.effects + s.codes[i] * width
        for j in range(width):
            level[j] += weight * row[j]
    for j in range(width):
        s.squares[j] = squares[j]


cdef inline void centre(Sweep s, Py_ssize_t width) noexcept nogil:
    """Subtracts the first factor's effects, and adds up the rows by each later factor."""
    cdef double[WIDEST] row, squares
    cdef double weight
    cdef double* level
    cdef Py_ssize_t i, j, f
    for j in range(width):
        squares[j] = 0
    for i in range(s.n):
        fetch(s.effects + s.codes[min(i + AHEAD, s.n - 1)] * width, width)
        weight = 1 if s.weights == NULL else s.weights[i]
        level = s.effects + s.codes[i] * width
        for j in range(width):
            row[j] = s.columns[j * s.n + i] - level[j]
        for j in range(width):
            s.columns[j * s.n + i] = row[j]
            squares[j] += weight * row[j] * row[j]
        for f in range(1, s.factors):
            level = s.sums + s.codes[f * s.n + i] * width
            for j in range(width):
                level[j] += weight * row[j]
    for j in range(width):
        s.squares[width + j] = squares[j]


cdef inline void both(Sweep s, bint has_step, const double* totals, Py_ssize_t count,
                      Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t g, j
    gather(s, has_step, width)
    for g in range(count):
        for j in range(width):
            s.effects[g * width + j] /= totals[g]
    centre(s, width)


def sweep(double[:, ::1] columns, const Py_ssize_t[:, ::1] codes, const double[::1] weights,
          const double[::1] totals, const double[:, ::1] step):
    """Takes from each row of ``columns``, in place, the effects ``step`` and then the first factor's means.

    ``totals`` is the weight of each level, and ``step`` has a row for each level of the later factors.
    Returns the effects taken, the later levels' sums of what is left, and the lengths before and after.
    """
    cdef Py_ssize_t width = columns.shape[0], n = columns.shape[1]
    cdef Py_ssize_t count = totals.shape[0] - step.shape[0]
    if not 0 < width <= WIDEST or step.shape[1] != width or count < 1:
        raise ValueError("columns, totals and step do not match in shape.")
    if codes.shape[1] != n or (weights is not None and weights.shape[0] != n):
        raise ValueError("columns, codes and weights do not match in shape.")
    shape = totals.shape[0], width
    effects, sums, squares = np.zeros(shape), np.zeros(shape), np.empty((2, width))
    effects[count:] = step
    cdef bint has_step = effects[count:].any()
    cdef double[:, ::1] taken = effects, left = sums, sizes = squares
    cdef Sweep s = Sweep(&columns[0, 0], &codes[0, 0], NULL, n, codes.shape[0], &taken[0, 0], &left[0, 0],
                         &sizes[0, 0])
    if weights is not None:
        s.weights = &weights[0]
    with nogil:  # a literal width lets the compiler keep a row in registers
        if width == 1:
            both(s, has_step, &totals[0], count, 1)
        elif width == 2:
            both(s, has_step, &totals[0], count, 2)
        elif width == 3:
            both(s, has_step, &totals[0], count, 3)
        elif width == 4:
            both(s, has_step, &totals[0], count, 4)
        elif width == 5:
            both(s, has_step, &totals[0], count, 5)
        elif width == 6:
            both(s, has_step, &totals[0], count, 6)
        elif width == 7:
            both(s, has_step, &totals[0], count, 7)
        else:
            both(s, has_step, &totals[0], count, 8)
    return effects, sums[count:], np.sqrt(squares)


cdef inline Py_ssize_t find_root(Py_ssize_t* parent, Py_ssize_t level) noexcept nogil:
    while parent[level] != level:
        parent[level] = parent[parent[level]]
        level = parent[level]
    return level


def connected_sets(const Py_ssize_t[::1] first, const Py_ssize_t[::1] second, Py_ssize_t n_levels):
    """For each level, the lowest one that a chain of rows joins it to, through these two factors."""
    if first.shape[0] != second.shape[0]:
        raise ValueError("The factors differ in length.")
    roots = np.arange(n_levels, dtype=np.intp)
    cdef Py_ssize_t[::1] parent = roots
    cdef Py_ssize_t i, a, b
    with nogil:
        for i in range(first.shape[0]):
            if parent[first[i]] != parent[second[i]]:
                a, b = find_root(&parent[0], first[i]), find_root(&parent[0], second[i])
                parent[max(a, b)] = min(a, b)
        for i in range(n_levels):
            parent[i] = parent[parent[i]]
    return roots


def find_singletons(const Py_ssize_t[:, ::1] codes, const Py_ssize_t[::1] sizes):
    """Marks the rows that are alone in a level, or are once those have gone.

    ``sizes`` counts each level's observations, so a row that stands for several is never alone.
    """
    cdef Py_ssize_t factors = codes.shape[0], n = codes.shape[1], i, f, level, top = 0
    marks = np.zeros(n, dtype=np.uint8)
    cdef unsigned char[::1] is_alone = marks
    cdef Py_ssize_t[::1] left = np.array(sizes), pending = np.empty(sizes.shape[0], dtype=np.intp)
    # The exclusive or of a level's rows is the row itself, once only one is left.
    cdef Py_ssize_t[::1] rows = np.zeros(sizes.shape[0], dtype=np.intp)
    with nogil:
        for f in range(factors):
            for i in range(n):
                rows[codes[f, i]] ^= i
        for level in range(left.shape[0]):
            if left[level] == 1:
                pending[top] = level
                top += 1
        while top:
            top -= 1
            if left[pending[top]] != 1:
                continue
            i = rows[pending[top]]
            is_alone[i] = True
            for f in range(factors):
                level = codes[f, i]
                rows[level] ^= i
                left[level] -= 1
                if left[level] == 1:
                    pending[top] = level
                    top += 1
    return marks.view(np.bool_)


def is_nested(const Py_ssize_t[:] codes, Py_ssize_t n_levels, const Py_ssize_t[:] cluster):
    """Whether all the rows of each level lie in one cluster."""
    if codes.shape[0] != cluster.shape[0]:
        raise ValueError("codes and cluster differ in length.")
    cdef Py_ssize_t[::1] home = np.full(n_levels, -1, dtype=np.intp)
    cdef Py_ssize_t i
    for i in range(codes.shape[0]):
        if home[codes[i]] != cluster[i]:
            if home[codes[i]] >= 0:
                return False
            home[codes[i]] = cluster[i]
    return True


def add_to_cells(double[:, ::1] table, const Py_ssize_t[::1] rows, const Py_ssize_t[::1] columns,
                 const double[::1] weights):
    """Adds each weight, or 1, to its cell."""
    if rows.shape[0] != columns.shape[0] or (weights is not None and weights.shape[0] != rows.shape[0]):
        raise ValueError("rows, columns and weights differ in length.")
    cdef Py_ssize_t i, later
    cdef bint has_weights = weights is not None
    with nogil:
        for i in range(rows.shape[0]):
            later = min(i + AHEAD, rows.shape[0] - 1)
            prefetch(&table[rows[later], columns[later]])
            table[rows[i], columns[i]] += weights[i] if has_weights else 1


def factorize_range(const int64_t[:] values, int64_t lowest, Py_ssize_t size, bint sort):
    """As pandas.factorize, for whole numbers among the ``size`` from ``lowest``: by a table, with no hash."""
    codes, distinct = np.empty(values.shape[0], dtype=np.intp), np.empty(size, dtype=np.int64)
    cdef Py_ssize_t[::1] out = codes, numbers = np.zeros(size, dtype=np.intp)  # from 1
    cdef int64_t[::1] seen = distinct
    cdef Py_ssize_t i, at, count = 0
    with nogil:
        if sort:
            for i in range(values.shape[0]):
                numbers[values[i] - lowest] = 1
            for at in range(size):
                if numbers[at]:
                    seen[count] = at + lowest
                    count += 1
                    numbers[at] = count
        for i in range(values.shape[0]):
            at = values[i] - lowest
            if not numbers[at]:
                seen[count] = values[i]
                count += 1
                numbers[at] = count
            out[i] = numbers[at] - 1
    return codes, distinct[:count].copy()


def add_by_level(double[:, ::1] sums, const double[:, :] values, const Py_ssize_t[:] codes,
                 const double[:] weights):
    """Adds each row of ``values``, times its weight or 1, to its level's row of ``sums``."""
    cdef Py_ssize_t n = values.shape[0], i, j
    cdef bint has_weights = weights is not None
    if codes.shape[0] != n or sums.shape[1] != values.shape[1] or (has_weights and weights.shape[0] != n):
        raise ValueError("sums, values, codes and weights do not match in shape.")
    cdef double weight
    cdef double* level
    with nogil:
        for i in range(n if values.shape[1] else 0):
            fetch(&sums[codes[min(i + AHEAD, n - 1)], 0], values.shape[1])
            weight, level = weights[i] if has_weights else 1, &sums[codes[i], 0]
            for j in range(values.shape[1]):
                level[j] += weight * values[i, j]
