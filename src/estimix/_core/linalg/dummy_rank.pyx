"""The exact rank of several factors' dummies, by sparse Gaussian elimination modulo a prime.

Each row says that the values of its levels add up to zero. A level is free, or is a form: a combination of
other levels. The rank is the number that end up as forms. Taking next a row with the fewest levels not yet
met, and solving for the level that was met last, keeps the forms short in any panel with some structure.
"""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

import numpy as np

cdef enum:
    PRIME = 2147483647
    FREE = -1
    ORDERED_ROWS = 4  # for each level; they leave few levels free, so that the others can come in any order


cdef uint64_t reciprocal(uint64_t value) noexcept nogil:
    """By Fermat's little theorem."""
    if value == 1 or value == PRIME - 1:
        return value
    cdef uint64_t result = 1, power = PRIME - 2
    while power:
        if power & 1:
            result = result * value % PRIME
        value, power = value * value % PRIME, power >> 1
    return result


@cython.final
cdef class _Forms:
    """Levels are numbered in the order in which they are met, so a form holds only lower ones."""

    cdef Py_ssize_t[::1] number, levels, start, length, checked, terms, touched, stack
    cdef uint32_t[::1] coefficients
    cdef uint64_t[::1] total  # the combination being added up: zero, or PRIME, where a term has cancelled
    cdef Py_ssize_t n_met, n_touched, used, rank, work_left

    def __init__(self, Py_ssize_t factors, Py_ssize_t n_levels, Py_ssize_t room, Py_ssize_t work):
        self.number, self.levels = np.full(n_levels, -1, dtype=np.intp), np.empty(factors, dtype=np.intp)
        self.start, self.checked, self.touched, self.stack = np.zeros((4, n_levels), dtype=np.intp)
        self.length = np.full(n_levels, FREE, dtype=np.intp)
        self.terms, self.coefficients = np.empty(room, dtype=np.intp), np.empty(room, dtype=np.uint32)
        self.total, self.work_left = np.zeros(n_levels, dtype=np.uint64), work

    cdef inline void add_term(self, Py_ssize_t level, uint64_t coefficient) noexcept nogil:
        if self.total[level] == 0:
            self.touched[self.n_touched] = level
            self.n_touched += 1
        self.total[level] = (self.total[level] + coefficient - 1) % PRIME + 1

    cdef inline void add(self, Py_ssize_t level, uint64_t times) noexcept nogil:
        cdef Py_ssize_t k
        if self.length[level] == FREE:
            self.add_term(level, times)
            return
        self.work_left -= self.length[level]
        for k in range(self.start[level], self.start[level] + self.length[level]):
            self.add_term(self.terms[k], times * self.coefficients[k])

    cdef void store(self, Py_ssize_t level, uint64_t times) noexcept nogil:
        """Makes the total, less any term in ``level``, that level's form, and clears it."""
        cdef Py_ssize_t k, term, at = self.start[level]
        if self.n_touched > self.length[level]:
            if self.used + self.n_touched > self.terms.shape[0]:
                self.work_left = -1
                return
            at, self.used = self.used, self.used + self.n_touched
        self.start[level] = at
        for k in range(self.n_touched):
            term = self.touched[k]
            if term != level and self.total[term] != PRIME:
                self.terms[at], self.coefficients[at] = term, <uint32_t>(times * self.total[term] % PRIME)
                at += 1
        self.length[level] = at - self.start[level]
        self.clear()

    cdef inline void clear(self) noexcept nogil:
        while self.n_touched:
            self.n_touched -= 1
            self.total[self.touched[self.n_touched]] = 0

    cdef inline bint is_current(self, Py_ssize_t level) noexcept nogil:
        return self.length[level] == FREE or self.checked[level] == self.rank

    cdef void refresh(self, Py_ssize_t level) noexcept nogil:
        """Rewrites a form in the levels that are still free."""
        cdef Py_ssize_t depth = 0, k, first, last
        cdef bint is_stale
        self.stack[0] = level
        while depth >= 0 and self.work_left >= 0:
            level, is_stale = self.stack[depth], False
            first, last = self.start[level], self.start[level] + self.length[level]
            self.work_left -= last - first
            for k in range(first, last):
                if not self.is_current(self.terms[k]):
                    depth += 1
                    self.stack[depth] = self.terms[k]
                    break
                is_stale |= self.length[self.terms[k]] != FREE
            else:
                if is_stale:
                    for k in range(first, last):
                        self.add(self.terms[k], self.coefficients[k])
                    self.store(level, 1)
                self.checked[level] = self.rank
                depth -= 1

    cdef void impose(self, const Py_ssize_t* codes, Py_ssize_t stride) noexcept nogil:
        """Adds one row's equation."""
        cdef Py_ssize_t k, last = -1, count = self.levels.shape[0]
        cdef Py_ssize_t* levels = &self.levels[0]
        for k in range(count - 1, -1, -1):
            if self.number[codes[k * stride]] < 0:
                self.number[codes[k * stride]] = self.n_met
                self.n_met += 1
            levels[k] = self.number[codes[k * stride]]
            if not self.is_current(levels[k]):
                self.refresh(levels[k])
        for k in range(count):
            self.add(levels[k], 1)
        for k in range(self.n_touched):
            if self.total[self.touched[k]] != PRIME:
                last = max(last, self.touched[k])
        if last < 0:
            self.clear()
            return
        self.store(last, PRIME - reciprocal(self.total[last]))
        self.rank += 1


cdef void impose_in_order(_Forms forms, const Py_ssize_t[:, ::1] codes):
    """Takes next a row with the fewest levels that have not been met."""
    cdef Py_ssize_t factors = codes.shape[0], n = codes.shape[1], i, f, k, level, row, fewest
    cdef Py_ssize_t[::1] ends = np.zeros(forms.number.shape[0] + 2, dtype=np.intp)
    cdef Py_ssize_t[::1] members = np.empty(factors * n, dtype=np.intp)
    # A queue of rows for each count of unmet levels. A row that has been imposed has a count below zero.
    cdef short[::1] unmet = np.full(n, factors, dtype=np.short)
    cdef Py_ssize_t[:, ::1] queues = np.empty((factors, n), dtype=np.intp)
    cdef Py_ssize_t[::1] heads = np.zeros(factors + 1, dtype=np.intp), tails = heads.copy()
    with nogil:
        for f in range(factors):
            for i in range(n):
                ends[codes[f, i] + 2] += 1
        for level in range(forms.number.shape[0]):
            ends[level + 2] += ends[level + 1]
        for f in range(factors):
            for i in range(n):
                members[ends[codes[f, i] + 1]] = i
                ends[codes[f, i] + 1] += 1
        tails[factors] = n
        while forms.work_left >= 0:
            fewest = 0
            while fewest <= factors and heads[fewest] == tails[fewest]:
                fewest += 1
            if fewest > factors:
                break
            i = heads[fewest] if fewest == factors else queues[fewest, heads[fewest]]
            heads[fewest] += 1
            if unmet[i] != fewest:
                continue
            unmet[i] = -1
            for f in range(factors):
                level = codes[f, i]
                if forms.number[level] >= 0:
                    continue
                for k in range(ends[level], ends[level + 1]):
                    row = members[k]
                    if unmet[row] > 0:
                        unmet[row] -= 1
                        queues[unmet[row], tails[unmet[row]]] = row
                        tails[unmet[row]] += 1
            forms.impose(&codes[0, i], n)


def dummy_rank(const Py_ssize_t[:, ::1] codes, Py_ssize_t n_levels, Py_ssize_t room, Py_ssize_t work):
    """The rank, or None if it takes more ``room`` or ``work``, both counted in terms of forms.

    ``codes`` has a row for each factor, largest first. All their levels are numbered in one sequence.
    """
    cdef Py_ssize_t factors = codes.shape[0], n = codes.shape[1], i
    cdef Py_ssize_t step = max(n // (ORDERED_ROWS * n_levels), 1), most = n_levels - factors + 1
    cdef _Forms forms = _Forms(factors, n_levels, room, work)
    impose_in_order(forms, np.ascontiguousarray(codes[:, ::step]))
    with nogil:
        for i in range(n if step > 1 else 0):
            if forms.rank == most or forms.work_left < 0:
                break
            forms.impose(&codes[0, i], n)
    return forms.rank if forms.work_left >= 0 else None
