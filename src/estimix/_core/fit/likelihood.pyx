"""The likelihood pass over a whole data set: its buffers, its threads and its checks for Ctrl-C.

theta holds, for each component in turn: the coefficients of each part of kernel/interface.pxd, in its order.
"""

from functools import partial

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.string cimport memset

from estimix._core.dispatch cimport current, family_number
from estimix._core.kernel.interface cimport (
    ALL_PARTS, BLOCK, EM_CURVATURE, GATE, HESSIAN, LOCATION, MOST_EFFECTS, ROW_MULTIPLE, RUN, SCALE, SCORES,
    VALUE, Band, Predictor, Steps, is_tabulated,
)

from estimix._core.linalg.whitening import padded_columns

cdef enum:
    # Slices are summed apart and then added in order. They depend on the rows alone, never on the threads.
    SLICE_ROWS = 8192
    MOST_SLICES = 64

cdef double TABLE_EFFORT = 1.3  # what intervals add to a pass, in passes
cdef double QUADRATURE_EFFORT = 20
cdef double MOST_SPARSE_WORK = 2000  # of a row, where most of theta is levels that it does not read
cdef double WORK_BETWEEN_CHECKS = 3e8  # multiplications: some tens of milliseconds


cdef const double* address(const double[::1] column, Py_ssize_t stride) except? NULL:
    if column is None:
        return NULL
    if column.shape[0] != stride:
        raise ValueError("Every column must be as long as y.")
    return &column[0]


cdef const double* block_address(const double[:, ::1] columns, Py_ssize_t stride) except? NULL:
    if columns is None:
        return NULL
    return address(columns[0], stride)


cdef double ONE = 1


cdef bytearray describe_bands(Predictor* predictor, terms, Py_ssize_t dense, Py_ssize_t rows):
    """Puts the terms' raw bases after a part's dense columns. Returns the memory of the bands."""
    cdef bytearray memory = bytearray(sum(len(term.smooth.pattern) for term in terms) * sizeof(Band))
    cdef Band* band = <Band*><char*>memory
    cdef const int[::1] first
    cdef const double[:, ::1] values
    predictor.bands, predictor.band_count, predictor.size = band, 0, dense
    for term in terms:
        pattern, first, values = term.smooth.pattern.tolist(), term.first, term.values
        if len(first) != rows or values is not None and term.values.shape != (rows, len(pattern)):
            raise ValueError("A smooth's basis must have an index and its weights for each row.")
        for at in range(0, len(pattern), RUN):
            band.first, band.values, band.step, band.length = &first[0], &ONE, 0, min(len(pattern), RUN)
            if values is not None:
                band.values, band.step = &values[0, at], len(pattern)
            band.offset, band.places = predictor.size + pattern[at], term.smooth.size - max(pattern)
            band += 1
            predictor.band_count += 1
        predictor.size += term.smooth.size
    predictor.sparse = predictor.size - dense
    return memory


cdef void describe(Problem* problem, sample, str family, Py_ssize_t k, parts, list bands) except *:
    """`bands` takes memory that must last as long as the problem."""
    cdef Predictor* predictor
    cdef Py_ssize_t stride = len(sample.y), rows = sample.rows, a
    if stride % ROW_MULTIPLE or not 0 < rows <= stride or len(parts) != ALL_PARTS:
        raise ValueError("The columns are not padded to their rows, or a part is missing.")
    problem.family, problem.standardised = family_number(family), sample.family.standardised
    problem.bounds = block_address(sample.bounds, stride)
    problem.y, problem.weights = address(sample.y, stride), address(sample.weights, stride)
    problem.response, problem.mass = block_address(sample.details, stride), address(sample.mass, stride)
    problem.rows, problem.stride, problem.k, problem.width = rows, stride, k, 0
    problem.scale_offset = sample.coordinates.scale_offset
    for a, part in enumerate(parts):
        predictor = &problem.parts[a]
        predictor.size, predictor.offset = len(part.columns), problem.width
        predictor.free, predictor.bounded, predictor.link = part.free, part.link.bounded, part.exponent
        steps = part.steps
        predictor.steps = Steps(steps[0], steps[1], steps[2], steps[3], steps[4], steps[5])
        if part.curves:
            bands.append(describe_bands(predictor, sample.smooths[part.name], part.n_dense, rows))
        problem.width += predictor.size
        if part.varies:
            if len(sample.columns[part.name]) != predictor.size - predictor.sparse:
                raise ValueError(f"The {part.name} part and its columns differ in size.")
            predictor.columns = block_address(sample.columns[part.name], stride)
        if part.effects:
            problem.effects = len(part.effects)
            if not len(sample.columns[part.name]) == problem.effects <= MOST_EFFECTS:
                raise ValueError("The random effects are too many, or differ in number from their columns.")
            predictor.columns = block_address(sample.columns[part.name], stride)
        if a != LOCATION:  # whose offset is already out of y
            predictor.known = address(sample.offsets.get(part.name), stride)


cdef class Likelihood:
    """The log-likelihood of one model on one data set. An instance serves one thread at a time.

    `sample` is a mixtures.model.rows.Sample, whose arrays come from `padded_columns`, and `parts` are those
    of mixtures.model.parts, in order. `share_out(function, items)` maps over threads, and `stop` is an event
    that ends the work early. A smooth's coefficients are those of its raw basis: see smooth_likelihood.pyx.
    With `first_order` it gives only values and gradients, and no buffer grows as the square of theta.
    """

    def __init__(self, sample, str family, Py_ssize_t k, parts, share_out=None, stop=None,
                 bint first_order=False):
        cdef Problem* problem = &self.problem
        cdef const Py_ssize_t[::1] bundles
        cdef Py_ssize_t a
        self.kernel, self.sample, self.stop, self.bands = current(), sample, stop, []
        self.add, self.first_order = self.kernel.add_rows, first_order
        if sample.groups is not None:
            bundles = sample.groups.interleaving.boundaries
            describe(&self.groups, sample.units, family, k, parts, self.bands)
            problem.groups, problem.bundles, self.add = &self.groups, &bundles[0], self.kernel.add_groups
            sample = sample.interleaved
        describe(problem, sample, family, k, parts, self.bands)
        problem.parts[GATE].steps.information *= self.sample.n_units / self.sample.total
        self.share_out, self.shared = share_out, share_out is not None and problem.rows > 4 * SLICE_ROWS
        self.size = k * problem.width
        self.totals = np.empty(self.used(HESSIAN))
        self.partial = np.empty(self.used(HESSIAN))
        self.truncation, self.is_truncated = self.problem, sample.limits is not None
        self.truncation.bounds = block_address(sample.limits, problem.stride)
        if self.is_truncated and problem.mass != NULL:
            self.truncation.mass = address(sample.limits[2], problem.stride)
        self.effort = 1 + ((problem.bounds != NULL) + 2 * self.is_truncated) * (
            TABLE_EFFORT if is_tabulated(problem) and not sample.family.discrete else QUADRATURE_EFFORT)
        a = max(self.kernel.scratch_size(problem), self.kernel.scratch_size(&self.truncation))
        self.scratch = np.zeros(a + ROW_MULTIPLE + self.is_truncated * self.used(HESSIAN))
        self.sums = self.sums_in(&self.totals[0])

    cdef Py_ssize_t used(self, Order order) noexcept nogil:
        """How much of a buffer of sums this order fills."""
        cdef Py_ssize_t side = 0 if self.first_order else self.problem.parts[SCALE].size + 1
        cdef Py_ssize_t length = 1 + self.problem.k * (2 + side * side) + self.size
        return length + self.size * self.size if order >= EM_CURVATURE and not self.first_order else length

    cdef Sums sums_in(self, double* buffer) noexcept nogil:
        cdef Sums sums
        sums.value = buffer
        sums.counts = buffer + 1
        sums.precisions = sums.counts + self.problem.k
        sums.gradient = sums.precisions + self.problem.k
        sums.moments = sums.gradient + self.size
        sums.hessian = buffer + self.used(VALUE)
        sums.scores, sums.scores_stride = NULL, 0
        return sums

    cdef int spend(self, double work) except -1 nogil:
        """Counts multiplications, and now and then looks for a reason to stop."""
        self.work += work
        if self.work > WORK_BETWEEN_CHECKS:
            self.work = 0
            with gil:
                PyErr_CheckSignals()
                if self.stop is not None and self.stop.is_set():
                    raise KeyboardInterrupt
        return 0

    cdef int add_slice(self, const double* theta, Order order, Py_ssize_t index, double* scratch,
                       double* buffer) except -1 nogil:
        cdef Py_ssize_t rows = self.problem.rows, length = slice_length(rows), start, stop
        cdef double row_work = self.size * (self.size if order == HESSIAN else 20) + 200 * self.problem.k
        row_work = self.effort * (min(row_work, MOST_SPARSE_WORK) if self.first_order else row_work)
        cdef Py_ssize_t step = SLICE_ROWS if row_work * SLICE_ROWS < WORK_BETWEEN_CHECKS else 2 * BLOCK
        cdef Sums sums = self.sums_in(buffer)
        if index == 0 or not self.first_order:
            memset(buffer, 0, self.used(order) * sizeof(double))
        for start from index * length <= start < min(rows, (index + 1) * length) by step:
            stop = min(rows, (index + 1) * length, start + step)
            self.add(&self.problem, theta, order, start, stop, aligned(scratch), &sums)
            if self.is_truncated:
                self.subtract_truncation(theta, order, start, stop, scratch, &sums)
            self.spend(row_work * (stop - start))
        return 0

    cdef void subtract_truncation(self, const double* theta, Order order, Py_ssize_t start, Py_ssize_t stop,
                                  double* scratch, Sums* sums) noexcept nogil:
        """The chance that a row is seen at all is the likelihood of a row censored to its limits."""
        cdef double* buffer = scratch + self.scratch.shape[0] - self.used(HESSIAN)
        cdef Sums seen = self.sums_in(buffer)
        cdef Py_ssize_t a
        memset(buffer, 0, self.used(order) * sizeof(double))
        self.add(&self.truncation, theta, order, start, stop, aligned(scratch), &seen)
        sums.value[0] -= seen.value[0]
        for a in range(self.size if order != VALUE else 0):
            sums.gradient[a] -= seen.gradient[a]
        for a in range(self.size * self.size if order == HESSIAN else 0):
            sums.hessian[a] -= seen.hessian[a]

    cdef int run(self, const double* theta, Order order) except -1 nogil:
        cdef Py_ssize_t index, i
        if self.first_order:
            if order >= EM_CURVATURE or self.problem.moments:
                with gil:
                    raise ValueError("This likelihood has only first derivatives.")
            for index in range(slice_count(self.problem.rows)):
                self.add_slice(theta, order, index, &self.scratch[0], &self.totals[0])
            return 0
        if self.shared:
            with gil:
                return self.run_shared(theta, order)
        self.add_slice(theta, order, 0, &self.scratch[0], &self.totals[0])
        for index in range(1, slice_count(self.problem.rows)):
            self.add_slice(theta, order, index, &self.scratch[0], &self.partial[0])
            for i in range(self.used(order)):
                self.totals[i] += self.partial[i]
        return 0

    cdef int run_shared(self, const double* theta, Order order) except -1:
        point = np.array(<double[:self.size]><double*>theta)
        parts = self.share_out(partial(self.sum_slice, point, order), range(slice_count(self.problem.rows)))
        np.asarray(self.totals)[:self.used(order)] = sum(parts[1:], parts[0])
        return 0

    def sum_slice(self, const double[::1] theta, int order, Py_ssize_t index):
        """One slice's sums, in buffers of their own, so that threads may call this together."""
        out = np.empty(self.used(<Order>order))
        cdef double[::1] buffer = out, scratch = np.zeros(self.scratch.shape[0])
        with nogil:
            self.add_slice(&theta[0], <Order>order, index, &scratch[0], &buffer[0])
        return out

    def evaluate(self, const double[::1] theta, int derivatives):
        """The log-likelihood and, as `derivatives` is 0, 1 or 2, its gradient and its Hessian."""
        cdef Order order = HESSIAN if derivatives == 2 else <Order>(derivatives != 0)
        check_size(self, theta)
        with nogil:
            self.run(&theta[0], order)
        out = [self.sums.value[0]]
        if derivatives:
            out.append(np.array(<double[:self.size]>self.sums.gradient))
        if order == HESSIAN:
            lower = np.tril(<double[:self.size, :self.size]>self.sums.hessian)
            out.append(lower + np.tril(lower, -1).T)
        return tuple(out)

    def scores(self, const double[::1] theta, Py_ssize_t start, Py_ssize_t stop, bint of_truncation=False):
        """Weighted gradients of start:stop in `sample.units`, a column each, without the normalising term.

        That is the gate's, or under truncation what `of_truncation` gives.
        """
        check_size(self, theta)
        cdef Py_ssize_t count = stop - start
        if start % ROW_MULTIPLE or not 0 <= start < stop <= self.sample.units.rows:
            raise ValueError("start must lie on the padding's boundaries, and stop within the units.")
        if self.problem.groups != NULL:
            start = self.problem.bundles[start // ROW_MULTIPLE]
            stop = self.problem.bundles[(stop - 1) // ROW_MULTIPLE + 1]
        out = padded_columns(self.size, count)
        cdef double[:, ::1] columns = out
        cdef Sums sums = self.sums_in(&self.partial[0])
        sums.scores, sums.scores_stride = &columns[0, 0], columns.shape[1]
        self.partial[:] = 0
        with nogil:
            self.add(&self.truncation if of_truncation else &self.problem, &theta[0], SCORES, start, stop,
                     aligned(&self.scratch[0]), &sums)
        return out[:, :count]


cdef void check_size(Likelihood likelihood, const double[::1] theta) except *:
    if theta.shape[0] != likelihood.size:
        raise ValueError(f"theta must have {likelihood.size} entries, not {theta.shape[0]}.")


cdef inline double* aligned(double* buffer) noexcept nogil:
    return buffer + (-<size_t>buffer // sizeof(double)) % ROW_MULTIPLE


cdef inline Py_ssize_t slice_length(Py_ssize_t rows) noexcept nogil:
    return max(<Py_ssize_t>SLICE_ROWS, (rows // (MOST_SLICES * BLOCK) + 1) * BLOCK)


cdef inline Py_ssize_t slice_count(Py_ssize_t rows) noexcept nogil:
    return (rows - 1) // slice_length(rows) + 1
