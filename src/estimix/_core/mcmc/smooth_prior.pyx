"""The prior of smooth terms' coefficients and of their standard deviations, and the posterior under it."""

import numpy as np

from libc.math cimport INFINITY, exp, log, log1p

cdef double LOWEST = -40, HIGHEST = 20  # of log(sd / scale); the prior has next to no mass beyond them


cdef class CurvePrior:
    """One curve in one chain, which holds the logs of its sds. Each sd is half a t, with `scale` and `df`.

    The coefficients at `at` in a point are normal, with precisions sum(roughness / sd^2). A gate's are those
    of several `copies`, one after another, and `share` of their sum is taken off each before it is penalised.
    """

    def __init__(self, at, roughness, Py_ssize_t copies, double share, double scale, double df):
        self.at, self.roughness, self.share, self.log_scale, self.df = at, roughness, share, log(scale), df
        self.count, self.size = roughness.shape
        if self.count > MOST_SDS or len(at) != self.size or self.size % copies:
            raise ValueError("The arrays' shapes disagree.")
        self.breadth, self.precisions = self.size // copies, np.empty(self.size)

    cdef double weigh(self, const double* logs, double* precisions) noexcept nogil:
        """Fills in the precisions. Returns the joint log density of `logs` and of coefficients of zero."""
        cdef Py_ssize_t a, j
        cdef double value = 0, weight, relative, product = 1
        for j in range(self.count):
            relative, weight = logs[j] - self.log_scale, exp(-2 * logs[j])
            if not LOWEST < relative < HIGHEST:
                return -INFINITY
            value += relative - 0.5 * (self.df + 1) * log1p(exp(2 * relative) / self.df)
            for a in range(self.size):
                precisions[a] = (precisions[a] if j else 0) + weight * self.roughness[j, a]
        if self.count == 1:
            return value - self.size * logs[0]
        for a in range(self.size):
            product *= precisions[a]
            if not 1e-100 < product < 1e100:
                value, product = value + 0.5 * log(product), 1
        return value + 0.5 * log(product)

    cdef void set_logs(self, const double* logs) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.count):
            self.logs[j] = logs[j]
        self.height = self.weigh(logs, &self.precisions[0])

    cdef double gap(self, const double* point, Py_ssize_t a) noexcept nogil:
        """What coefficient a's precision multiplies."""
        cdef Py_ssize_t other
        cdef double gap = point[self.at[a]]
        if self.share:
            for other from a % self.breadth <= other < self.size by self.breadth:
                gap -= self.share * point[self.at[other]]
        return gap

    cdef void add_precision(self, const double* precisions, double* matrix, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t a, other
        for a in range(self.size):
            matrix[a * stride + a] += precisions[a]
            if self.share:
                for other from a % self.breadth <= other < self.size by self.breadth:
                    matrix[a * stride + other] -= self.share * precisions[a]


cdef class SmoothPosterior(LogPosterior):
    """The joint log density, as a function of the point. `plain` lacks the priors of the `curves`."""

    def __init__(self, LogPosterior plain not None, curves):
        cdef CurvePrior curve
        self.plain, self.size, self.curves = plain, plain.size, tuple(curves)
        for curve in reversed(self.curves):
            if not 0 <= np.min(curve.at) <= np.max(curve.at) < self.size:
                raise ValueError("A curve reaches past the end of a point.")
            curve.next, self.first = self.first, curve

    def set_logs(self, const double[::1] logs):
        """Those of every curve's sds in turn."""
        cdef CurvePrior curve
        cdef Py_ssize_t start = 0
        for curve in self.curves:
            if start + curve.count > logs.shape[0]:
                raise ValueError("There must be a log for each sd.")
            curve.set_logs(&logs[start])
            start += curve.count

    cdef double evaluate(self, const double* point, double* gradient) except? -1 nogil:
        cdef double value = self.plain.evaluate(point, gradient)
        cdef void* curve = <void*>self.first
        while curve != <void*>None:
            value += log_density(<CurvePrior>curve, point, gradient)
            curve = <void*>(<CurvePrior>curve).next
        return value


cdef double log_density(CurvePrior curve, const double* point, double* gradient) noexcept nogil:
    cdef Py_ssize_t a
    cdef double squares = 0, pull
    for a in range(curve.size):
        pull = curve.precisions[a] * curve.gap(point, a)
        squares += pull * point[curve.at[a]]
        if gradient != NULL:
            gradient[curve.at[a]] -= pull
    return curve.height - 0.5 * squares
