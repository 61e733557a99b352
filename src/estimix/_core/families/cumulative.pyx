"""Distribution and quantile functions of the standardised skew-t-normal, and of mixtures of it."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, M_LN2, NAN, exp, expm1, fabs, fmax, fmin, isfinite, isnan, log, log1p, sqrt
from libc.string cimport memset

from estimix._core.families.outer_tail cimport Tail, log_beyond, set_tail

import numpy as np

cdef enum:
    LOWER = 0
    UPPER = 1
    ROWS_BETWEEN_SIGNALS = 16384
    TABLE_ROWS = 400  # about as many quadratures as fill the panels that typical data touch
    MAX_STEPS = 2200  # bisection can cross the whole range of floats in this many
    KNOTS = 256
    KNOTS_PER_UNIT = 32

# Newton's method squares the error, so a relative step this small leaves only rounding.
cdef double LAST_STEP = 1e-8


# A solved distance, and its derivative in the knot's number. Knot i lies where the log-probability is
# (i / KNOTS_PER_UNIT)^2 below that of its whole side.
cdef struct Knot:
    double distance, slope


cdef struct Law:
    Tail tails[2]
    Knot knots[2][KNOTS]
    char is_solved[2][KNOTS]
    bint is_valid
    double log_below_zero, log_above_zero  # the first is NaN until a quantile needs them


ctypedef double (*Function)(Law*, double) noexcept nogil


def log_cdf(const double[::1] z, const double[::1] df, const double[::1] skew):
    """log P(Z <= z). Here and below, each array has length n or 1."""
    return apply(log_cdf_at, z, df, skew)


def cdf(const double[::1] z, const double[::1] df, const double[::1] skew):
    """P(Z <= z)."""
    return apply(cdf_at, z, df, skew)


def quantile(const double[::1] p, const double[::1] df, const double[::1] skew):
    """The z with P(Z <= z) = p."""
    return apply(quantile_at, p, df, skew)


cdef apply(Function function, const double[::1] x, const double[::1] df, const double[::1] skew):
    cdef Py_ssize_t n = np.broadcast(x, df, skew).size, i = 0, end
    cdef Py_ssize_t x_step = x.shape[0] > 1, df_step = df.shape[0] > 1, skew_step = skew.shape[0] > 1
    cdef bint is_scalar = not (df_step or skew_step)
    cdef double run_df, run_skew
    cdef Law law
    result = np.empty(n)
    cdef double[::1] out = result
    with nogil:
        while i < n:
            # Neighbours with the same parameters can share a table. Scalar parameters always use
            # one, so that a value's last bits do not depend on how many others came with it.
            run_df, run_skew = df[i * df_step], skew[i * skew_step]
            end = n if is_scalar else i + 1
            while end < n and df[end * df_step] == run_df and skew[end * skew_step] == run_skew:
                end += 1
            set_law(&law, run_df, run_skew, is_scalar or end - i >= TABLE_ROWS)
            while i < end:
                out[i] = function(&law, x[i * x_step]) if law.is_valid and not isnan(x[i * x_step]) else NAN
                i += 1
                allow_interrupt(i)
    return result


cdef inline int allow_interrupt(Py_ssize_t rows_done) except -1 nogil:
    if rows_done % ROWS_BETWEEN_SIGNALS == 0:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef void set_law(Law* law, double df, double skew, bint is_tabulated) noexcept nogil:
    law.is_valid = df > 0 and isfinite(skew)
    law.log_below_zero = NAN
    if law.is_valid:
        set_tail(&law.tails[LOWER], df, -skew, is_tabulated)
        set_tail(&law.tails[UPPER], df, skew, is_tabulated)


cdef inline double complement(double log_p) noexcept nogil:
    """1 - p. The slower expm1 is needed only where p is the larger part."""
    return -expm1(log_p) if log_p > -M_LN2 else 1 - exp(log_p)


cdef inline double log_complement(double log_p) noexcept nogil:
    return log(-expm1(log_p)) if log_p > -M_LN2 else log1p(0.0 - exp(log_p))


cdef double log_cdf_at(Law* law, double z) noexcept nogil:
    cdef double outer = log_beyond(&law.tails[z > 0], fabs(z), NULL)
    return log_complement(outer) if z > 0 else outer


cdef double cdf_at(Law* law, double z) noexcept nogil:
    cdef double outer = log_beyond(&law.tails[z > 0], fabs(z), NULL)
    return complement(outer) if z > 0 else exp(outer)


cdef double quantile_at(Law* law, double p) noexcept nogil:
    if not 0 < p < 1:
        return -INFINITY if p == 0 else INFINITY if p == 1 else NAN
    if isnan(law.log_below_zero):
        law.log_below_zero = log_beyond(&law.tails[LOWER], 0.0, NULL)
        law.log_above_zero = log_complement(law.log_below_zero)
        memset(law.is_solved, 0, sizeof(law.is_solved))
    cdef double log_p = log(p)
    if log_p < law.log_below_zero:
        return -distance_on(law, LOWER, law.log_below_zero, log_p)
    return 0.0 if log_p == law.log_below_zero else distance_on(law, UPPER, law.log_above_zero, log1p(-p))


cdef double distance_on(Law* law, int side, double log_side, double target) noexcept nogil:
    """A tabulated law starts from the cubic between two knots, which one Newton step usually finishes."""
    cdef double position = sqrt(log_side - target) * KNOTS_PER_UNIT
    if not (law.tails[side].is_tabulated and position < KNOTS - 1):
        return distance_with(&law.tails[side], target, NAN)
    cdef int i = <int>position
    cdef Knot* a = solved_knot(law, side, log_side, i)
    cdef Knot* b = solved_knot(law, side, log_side, i + 1)
    cdef double t = position - i, rise = b.distance - a.distance
    cdef double bow = (1 - t) * (a.slope - rise) + t * (rise - b.slope)
    cdef double guess = a.distance + t * (rise + (1 - t) * bow)
    return distance_with(&law.tails[side], target, guess if a.distance < guess < b.distance else NAN)


cdef Knot* solved_knot(Law* law, int side, double log_side, int i) noexcept nogil:
    cdef Knot* knot = &law.knots[side][i]
    cdef double root = <double>i / KNOTS_PER_UNIT, hazard
    if not law.is_solved[side][i]:
        law.is_solved[side][i] = True
        knot.distance = knot.slope = 0.0
        if i > 0:
            knot.distance = distance_with(&law.tails[side], log_side - root * root, NAN)
            log_beyond(&law.tails[side], knot.distance, &hazard)
            knot.slope = 2 * root / KNOTS_PER_UNIT / hazard
    return knot


cdef double distance_with(Tail* tail, double target, double guess) noexcept nogil:
    """The distance beyond which the log-probability is target. The guess may be NaN.

    Newton's method, kept inside a bracket, on log(-log P) against log(distance + unit). That curve is
    straight for a normal tail and gently concave for a power tail.
    """
    cdef double unit = tail.unit, low = -1.0, high = INFINITY, value, hazard, step, proposal
    cdef double distance = sqrt(-target) * (unit if tail.skew < 0 else 1.0) if isnan(guess) else guess
    for _ in range(MAX_STEPS):
        value = log_beyond(tail, distance, &hazard)
        if isnan(value):
            return NAN
        if value > target:
            low = distance
        else:
            high = distance
        if low == DBL_MAX or high == 0:
            return high
        step = log(target / value) * -value / (hazard * (distance + unit))
        proposal = fmax(0.0, fmin(distance + (distance + unit) * expm1(step), DBL_MAX))
        if fabs(step) < LAST_STEP and hazard < INFINITY:
            return proposal
        if isnan(step) or not low < proposal < high:
            proposal = sqrt(fmax(low, 0.0) + unit) * sqrt(fmin(high, DBL_MAX) + unit) - unit
            if not low < proposal < high:
                break
        distance = proposal
    return distance


cdef struct Component:
    Law* law  # neighbours of one shape share theirs, whose tables are then built once
    double proportion, loc, scale
    double standard_quantile
    int side  # which of its tails holds the current y
    double log_outer, hazard


cdef inline bint is_new_shape(const double[:] df, const double[:] skew, Py_ssize_t j) noexcept:
    return j == 0 or df[j] != df[j - 1] or skew[j] != skew[j - 1]


@cython.final
cdef class Mixture:
    """Rows of mixtures. proportions, loc and scale are n by k; each column has one df and one skew."""

    cdef const double[:, :] proportions, loc, scale
    cdef Component* components
    cdef Law* laws
    cdef Py_ssize_t k

    def __cinit__(self, proportions, loc, scale, const double[:] df, const double[:] skew):
        cdef Py_ssize_t j, shapes = 0
        self.proportions, self.loc, self.scale = proportions, loc, scale
        self.k = df.shape[0]
        for j in range(self.k):
            shapes += is_new_shape(df, skew, j)
        self.components = <Component*>PyMem_Malloc(self.k * sizeof(Component))
        self.laws = <Law*>PyMem_Malloc(shapes * sizeof(Law))
        if self.components == NULL or self.laws == NULL:
            raise MemoryError
        shapes = 0
        for j in range(self.k):
            if is_new_shape(df, skew, j):
                set_law(&self.laws[shapes], df[j], skew[j], True)
                shapes += 1
            self.components[j].law = &self.laws[shapes - 1]

    def __dealloc__(self):
        PyMem_Free(self.components)
        PyMem_Free(self.laws)

    def log_tails(self, const double[:] y):
        """log P(Y <= y) and log P(Y > y), as a 2 by n array."""
        result = np.full((2, y.shape[0]), np.nan)
        cdef double[:, ::1] out = result
        cdef Py_ssize_t i
        cdef int side
        with nogil:
            for i in range(y.shape[0]):
                if self.load(i) and not isnan(y[i]):
                    self.locate(y[i], False)
                    side = LOWER
                    out[side, i] = self.log_tail(side, NULL)
                    if out[side, i] > -M_LN2:  # only the smaller tail has all its digits
                        side = UPPER
                        out[side, i] = self.log_tail(side, NULL)
                    out[1 - side, i] = log_complement(out[side, i])
                allow_interrupt(i + 1)
        return result

    def quantile(self, const double[:] p):
        """The y with P(Y <= y) = p, for each row."""
        result = np.full(p.shape[0], np.nan)
        cdef double[::1] out = result
        cdef double last_p = NAN, standard = NAN
        cdef Py_ssize_t i, j
        with nogil:
            for i in range(p.shape[0]):
                if self.load(i) and 0 <= p[i] <= 1:
                    if p[i] != last_p:
                        last_p = p[i]
                        for j in range(self.k):
                            if j == 0 or self.components[j].law != self.components[j - 1].law:
                                standard = quantile_at(self.components[j].law, p[i])
                            self.components[j].standard_quantile = standard
                    out[i] = self.solve(p[i]) if 0 < p[i] < 1 else self.components[0].standard_quantile
                allow_interrupt(i + 1)
        return result

    cdef bint load(self, Py_ssize_t i) noexcept nogil:
        """Makes row i the current mixture, and says whether its parameters are usable."""
        cdef Component* c
        for j in range(self.k):
            c = &self.components[j]
            c.proportion, c.loc, c.scale = self.proportions[i, j], self.loc[i, j], self.scale[i, j]
            if not (c.law.is_valid and c.proportion >= 0 and isfinite(c.loc) and 0 < c.scale < INFINITY):
                return False
        return True

    cdef void locate(self, double y, bint with_hazard) noexcept nogil:
        cdef Component* c
        cdef double z
        for j in range(self.k):
            c = &self.components[j]
            z = (y - c.loc) / c.scale
            c.side = z > 0
            c.log_outer = log_beyond(&c.law.tails[c.side], fabs(z), &c.hazard if with_hazard else NULL)

    cdef double log_tail(self, int side, double* hazard) noexcept nogil:
        """The log-probability on one side of the located y, and the density divided by that probability."""
        cdef Component* c
        cdef double shift = -DBL_MAX, total = 0.0, density = 0.0, outer
        for j in range(self.k):
            c = &self.components[j]
            if c.proportion > 0:
                shift = max(shift, c.log_outer if c.side == side else 0.0)
        for j in range(self.k):
            c = &self.components[j]
            if c.proportion > 0:
                outer = exp(c.log_outer - shift)
                if c.side == side:
                    total += c.proportion * outer
                else:
                    total += c.proportion * (1 - outer if outer < 0.5 else complement(c.log_outer))
                if hazard != NULL and outer > 0:
                    density += c.proportion * outer * c.hazard / c.scale
        if hazard != NULL:
            hazard[0] = density / total
        return shift + log(total)

    cdef double solve(self, double p) noexcept nogil:
        """Newton's method on the smaller tail's log, between the components' own quantiles."""
        cdef int side = p > 0.5
        cdef double target = log(1 - p if side == UPPER else p), sign = -1.0 if side == UPPER else 1.0
        cdef double low = INFINITY, high = -INFINITY, y = 0.0, finest = INFINITY
        cdef double own, hazard, excess, step, last_step = INFINITY, earlier_step = INFINITY
        cdef Component* c
        for j in range(self.k):
            c = &self.components[j]
            own = max(-DBL_MAX, min(c.loc + c.scale * c.standard_quantile, DBL_MAX))
            low, high, y = min(low, own), max(high, own), y + c.proportion * own
            finest = min(finest, c.scale * c.law.tails[LOWER].unit)
        y = max(low, min(y, high))
        for _ in range(MAX_STEPS):
            if not low < high:
                break
            self.locate(y, True)
            excess = sign * (self.log_tail(side, &hazard) - target)
            if fabs(excess) <= DBL_EPSILON * -target:
                break
            if excess < 0:
                low = y
            else:
                high = y
            step = -excess / hazard
            if fabs(step) <= max(LAST_STEP * finest, DBL_EPSILON * fabs(y)):
                return y + step
            if not (low < y + step < high and fabs(step) < earlier_step / 2):
                step = low / 2 + high / 2 - y
                if not low < y + step < high:
                    break
            y, earlier_step, last_step = y + step, last_step, fabs(step)
        return y
