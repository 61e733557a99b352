"""Metropolis-Hastings moves on a Python function's density. The caller decides how they adapt.

A point has three forms. The function sees ``x``. ``free`` is ``x`` with each marked bound removed by a log or
a logit. ``white`` holds its coordinates in the current frame: ``free = centre + white @ axes``.
"""

import numpy as np

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport INFINITY, exp, fabs, fmax, fmin, isnan, log1p, sqrt
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_chisquare,
    random_standard_exponential,
    random_standard_normal,
    random_standard_uniform,
)

# Bactrian steps (Yang and Rodriguez 2013) have two humps, so none is wasted on a tiny move. Their best
# acceptance rate is about 0.3.
cdef double HUMP = 0.95
cdef double ACCEPTANCE = 0.3
cdef double JUMP_DF = 2.0  # tails this heavy reach the far ends of a curved density
cdef double HORIZON = 1e150  # squares of values within it are finite


cdef class Walker:
    """One chain's position. ``bit_generator`` must be this walker's alone, since its lock is not taken."""

    cdef object log_density, bit_generator, argument
    cdef bitgen_t* rng
    cdef Py_ssize_t size
    cdef const double[::1] lower, upper, centre
    cdef const unsigned char[::1] from_lower, from_upper
    cdef const double[:, ::1] axes
    cdef double[::1] x, free, white, steps, new_x, new_free, new_white
    cdef double height
    cdef readonly long long evaluations, undefined

    def __init__(self, log_density, lower, upper, from_lower, from_upper, bit_generator):
        self.log_density, self.bit_generator = log_density, bit_generator
        self.rng = <bitgen_t*> PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
        self.size = len(lower)
        self.lower, self.upper = np.array([lower, upper], dtype=np.float64)
        self.from_lower, self.from_upper = np.array([from_lower, from_upper], dtype=np.uint8)
        self.argument = np.empty(self.size)
        self.new_x = self.argument
        self.x, self.free, self.white, self.new_free, self.new_white = np.zeros((5, self.size))
        self.steps, self.centre, self.axes = np.ones(self.size), np.zeros(self.size), np.eye(self.size)
        self.height = -INFINITY

    def move_to(self, const double[::1] free):
        """Go to this point if its density is positive, and say whether it is. Set the frame afterwards."""
        self.new_free[:] = free
        cdef double height = self.evaluate()
        if height > -INFINITY:
            self.accept(height)
        return height > -INFINITY

    def set_frame(
        self, const double[::1] centre, const double[:, ::1] axes, const double[::1] white, double[::1] steps
    ):
        """Move along the rows of ``axes`` from now on. ``sweep`` tunes ``steps`` in place."""
        if not self.size == len(centre) == len(white) == len(steps) == axes.shape[0] == axes.shape[1]:
            raise ValueError("The arrays' shapes disagree.")
        self.centre, self.axes, self.steps = centre, axes, steps
        self.white[:] = white

    def position(self):
        """Copies of ``x`` and ``free``."""
        return np.array(self.x), np.array(self.free)

    def sweep(self, Py_ssize_t repeats, Py_ssize_t jumps, double rate):
        """``repeats`` times: one step along each axis, then ``jumps`` proposals from a t in the frame.

        Each step's length adapts at ``rate``, which must be 0 when the draws are kept.
        """
        cdef Py_ssize_t _repeat, _jump, axis
        cdef double chance, tuned
        for _repeat in range(repeats):
            for axis in range(self.size):
                chance = self.step(axis)
                tuned = self.steps[axis] * exp(rate * (chance - ACCEPTANCE))
                self.steps[axis] = fmax(fmin(tuned, 1e100), 1e-100)
            for _jump in range(jumps):
                self.jump()

    cdef double step(self, Py_ssize_t axis) except -1:
        """Propose a move along one axis, and return the chance that it had."""
        cdef Py_ssize_t j
        cdef double hump = HUMP if random_standard_uniform(self.rng) < 0.5 else -HUMP
        cdef double noise = sqrt(1 - HUMP * HUMP) * random_standard_normal(self.rng)
        cdef double length = self.steps[axis] * (hump + noise)
        for j in range(self.size):
            self.new_free[j] = self.free[j] + length * self.axes[axis, j]
        cdef double height = self.evaluate()
        cdef double gain = height - self.height
        if gain > -random_standard_exponential(self.rng):
            self.accept(height)
            self.white[axis] += length
        return exp(fmin(gain, 0))

    cdef int jump(self) except -1:
        cdef Py_ssize_t axis, j
        cdef double spread = sqrt(JUMP_DF / random_chisquare(self.rng, JUMP_DF))
        self.new_free[:] = self.centre
        for axis in range(self.size):
            self.new_white[axis] = spread * random_standard_normal(self.rng)
            for j in range(self.size):
                self.new_free[j] += self.new_white[axis] * self.axes[axis, j]
        cdef double height = self.evaluate()
        cdef double gain = height - self.height + log_t(self.white) - log_t(self.new_white)
        if gain > -random_standard_exponential(self.rng):
            self.accept(height)
            self.white[:] = self.new_white
        return 0

    cdef void accept(self, double height) noexcept:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.free[j], self.x[j] = self.new_free[j], self.new_x[j]
        self.height = height

    cdef double evaluate(self) except? 1:
        """The log density of ``new_free``, Jacobian included. It fills ``new_x``."""
        cdef Py_ssize_t j
        cdef double free, x, odds, inset, height = 0
        for j in range(self.size):
            x = free = self.new_free[j]
            if self.from_lower[j] and self.from_upper[j]:
                # Measured from the nearer bound, to keep the digits there.
                odds = exp(-fabs(free))
                inset = (self.upper[j] - self.lower[j]) * odds / (1 + odds)
                x = self.lower[j] + inset if free < 0 else self.upper[j] - inset
                height -= fabs(free) + 2 * log1p(odds)
            elif self.from_lower[j] or self.from_upper[j]:
                x = self.lower[j] + exp(free) if self.from_lower[j] else self.upper[j] - exp(free)
                height += free
            if not (self.lower[j] < x < self.upper[j] and fabs(x) < HORIZON):
                return -INFINITY
            self.new_x[j] = x
        self.evaluations += 1
        height += <double> self.log_density(self.argument)
        if isnan(height):
            self.undefined += 1
            return -INFINITY
        return height


cdef double log_t(const double[::1] white) noexcept:
    cdef Py_ssize_t j
    cdef double squares = 0
    for j in range(white.shape[0]):
        squares += white[j] * white[j]
    return -0.5 * (JUMP_DF + white.shape[0]) * log1p(squares / JUMP_DF)
