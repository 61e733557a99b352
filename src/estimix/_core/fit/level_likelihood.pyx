"""For mixtures/levels: a pass that shows its rows, and a likelihood that is made of such passes."""

import numpy as np

from estimix._core.fit.likelihood cimport Likelihood
from estimix._core.kernel.interface cimport (
    GATE, GRADIENT, HESSIAN, PARTS, VALUE, Order, Problem, output_place,
)

SLOPE = PARTS  # in place of a second part, for a first derivative
GRADIENT_ORDER, HESSIAN_ORDER = GRADIENT, HESSIAN


cdef class OpenPass:
    """Shifts a likelihood's predictors row by row, and has it write out each row's derivatives in them.

    `raw` is the one that meets the kernel: `likelihood` itself, or that on the smooths' raw bases. Columns
    are in the kernel's order of rows, padded, and must outlive every pass. Under groups, a gate's shifts have
    an entry for each group.
    """

    cdef Likelihood likelihood, raw
    cdef size_t[:, ::1] shifts, outputs
    cdef const double* weights  # the sample's own

    def __init__(self, Likelihood likelihood not None, Likelihood raw not None):
        cdef Py_ssize_t a, k = raw.problem.k
        self.likelihood, self.raw, self.weights = likelihood, raw, raw.problem.weights
        self.shifts = np.zeros((PARTS, k), np.uintp)
        self.outputs = np.zeros((2, output_place(k, 0, 0)), np.uintp)
        raw.problem.outputs = <double* const*>&self.outputs[0, 0]
        raw.truncation.outputs = <double* const*>&self.outputs[1, 0]
        for a in range(PARTS):
            raw.problem.parts[a].shifts = <const double* const*>&self.shifts[a, 0]
            raw.truncation.parts[a].shifts = raw.groups.parts[a].shifts = raw.problem.parts[a].shifts

    def shift(self, Py_ssize_t j, int part, const double[::1] column not None):
        cdef const Problem* problem = &self.raw.problem
        self.check(j, part, len(column), problem.groups if part == GATE and problem.groups else problem)
        self.shifts[part, j] = <size_t>&column[0]

    def output(self, Py_ssize_t j, int part, int other, bint of_truncation, double[::1] column not None):
        """The derivative in `part`, and in `other` unless that is SLOPE. The gate's slope is the share."""
        self.check(j, part, len(column), &self.raw.problem)
        if not part <= other <= PARTS:
            raise ValueError("The parts must be in order.")
        self.outputs[<int>of_truncation, output_place(j, part, other)] = <size_t>&column[0]

    def weigh(self, const double[::1] column):
        """Gives the rows these weights, or with None their own again."""
        if column is not None:
            self.check(0, 0, len(column), &self.raw.problem)
        self.raw.problem.weights = self.raw.truncation.weights = (
            self.weights if column is None else &column[0])

    def log_densities(self, const double[::1] theta, double[:, :, ::1] out not None):
        """Fills in the rows' under each component, and then any log chances of being seen."""
        self.check(0, 0, out.shape[2], &self.raw.problem)
        if out.shape[0] != 1 + self.raw.is_truncated or out.shape[1] != self.raw.problem.k:
            raise ValueError("The columns do not fit the components and the truncation.")
        self.raw.problem.log_densities = &out[0, 0, 0]
        self.raw.truncation.log_densities = &out[out.shape[0] - 1, 0, 0]
        try:
            self.run(theta, VALUE, False)
        finally:
            self.raw.problem.log_densities = self.raw.truncation.log_densities = NULL

    cdef void check(self, Py_ssize_t j, int part, Py_ssize_t length, const Problem* problem) except *:
        if not (0 <= j < problem.k and 0 <= part < PARTS and length == problem.stride):
            raise ValueError("The column does not fit the problem.")

    def run(self, const double[::1] theta, int order, bint moments):
        """A copy of the sums, laid out as the likelihood keeps them."""
        if theta.shape[0] != self.likelihood.size:
            raise ValueError(f"theta must have {self.likelihood.size} entries, not {theta.shape[0]}.")
        self.likelihood.problem.moments = moments
        with nogil:
            self.likelihood.run(&theta[0], <Order>order)
        return np.array(self.likelihood.totals[:self.likelihood.used(<Order>order)])


cdef class LevelLikelihood(Likelihood):
    """Has the shape of `plain`, and takes its sums and its scores from `averaged`."""

    cdef readonly object averaged

    def __init__(self, Likelihood plain not None, averaged):
        self.averaged, self.problem, self.size = averaged, plain.problem, plain.size
        self.kernel, self.stop, self.effort = plain.kernel, plain.stop, plain.effort
        self.totals = np.zeros(len(plain.totals))
        self.sums = self.sums_in(&self.totals[0])

    cdef int run(self, const double* theta, Order order) except -1 nogil:
        with gil:
            point = np.array(<double[:self.size]><double*>theta)
            np.asarray(self.totals)[:] = self.averaged.sums(point, self.problem.moments)
        return 0

    def scores(self, const double[::1] theta, Py_ssize_t start, Py_ssize_t stop, bint of_truncation=False):
        return self.averaged.scores(np.array(theta), start, stop, of_truncation)
