"""The likelihood of a model with smooth terms, in whitened coordinates.

The kernel works on each term's raw basis, which is sparse. Whitened columns would be dense, so the change of
coordinates is made to the coefficients before a pass, and to the sums after it.
"""

import numpy as np

from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm

from estimix._core.fit.likelihood cimport Likelihood
from estimix._core.kernel.interface cimport ALL_PARTS, EM_CURVATURE, SCALE, Order, Predictor, Sums


cdef class SmoothLikelihood(Likelihood):
    """`raw` is the likelihood on the raw bases. Each part's matrix gives those coefficients from theta's.

    If `raw` is of first order, a part may have further coefficients at its end, which are the same in both.
    """

    cdef Likelihood raw
    cdef object matrices
    cdef const double* expansions[7]
    cdef Py_ssize_t passed[7]
    cdef double[::1] coefficients, half

    def __init__(self, Likelihood raw not None, matrices):
        cdef const double[:, ::1] matrix
        cdef Predictor* predictor
        cdef Py_ssize_t a
        self.raw, self.matrices, self.problem = raw, matrices, raw.problem
        self.kernel, self.stop, self.effort, self.problem.width = raw.kernel, raw.stop, raw.effort, 0
        for a in range(ALL_PARTS):
            matrix, predictor = matrices[a], &self.problem.parts[a]
            self.passed[a] = predictor.size - matrix.shape[0]
            if self.passed[a] < 0 or self.passed[a] and not raw.first_order:
                raise ValueError("A matrix must have a row for each of its part's raw coefficients.")
            self.expansions[a] = &matrix[0, 0] if predictor.size else NULL
            predictor.size, predictor.offset = matrix.shape[1] + self.passed[a], self.problem.width
            self.problem.width += predictor.size
        self.size, self.first_order = self.problem.k * self.problem.width, raw.first_order
        self.totals, self.coefficients = np.zeros(self.used(EM_CURVATURE)), np.empty(raw.size)
        self.half = np.empty(0 if raw.first_order else (raw.problem.width + 1) * (self.problem.width + 1))
        self.sums = self.sums_in(&self.totals[0])

    cdef void expand(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t j, a
        for j in range(self.problem.k):
            for a in range(ALL_PARTS):
                self.apply(a, False, theta + place(self, j, a), &self.coefficients[0] + place(self.raw, j, a))

    cdef void apply(self, Py_ssize_t a, bint transposed, const double* values, double* out) noexcept nogil:
        """Part a's matrix, or its transpose, times a vector."""
        cdef Py_ssize_t passed = self.passed[a], own = self.problem.parts[a].size - passed
        cdef Py_ssize_t raw = self.raw.problem.parts[a].size - passed
        cdef Py_ssize_t rows = own if transposed else raw, inner = raw if transposed else own
        product(transposed, rows, 1, inner, self.expansions[a], own, values, 1, out, 1)
        memcpy(out + rows, values + inner, passed * sizeof(double))

    cdef int run(self, const double* theta, Order order) except -1 nogil:
        cdef Sums* sums = &self.raw.sums
        cdef Py_ssize_t j, a, k = self.problem.k
        self.expand(theta)
        self.raw.problem.moments = self.problem.moments
        self.raw.run(&self.coefficients[0], order)
        memcpy(self.sums.value, sums.value, (1 + 2 * k) * sizeof(double))
        for j in range(k):
            for a in range(ALL_PARTS):
                self.apply(a, True, sums.gradient + place(self.raw, j, a),
                           self.sums.gradient + place(self, j, a))
            if self.problem.moments:
                self.contract_moments(j)
        if order >= EM_CURVATURE:
            self.contract_hessian()
        return 0

    cdef void contract(self, int a, int b, const double* block, Py_ssize_t stride, double* out,
                       Py_ssize_t out_stride) noexcept nogil:
        """From the raw block with part a's rows and part b's columns."""
        cdef Py_ssize_t rows = self.raw.problem.parts[a].size, columns = self.raw.problem.parts[b].size
        cdef Py_ssize_t height = self.problem.parts[a].size, breadth = self.problem.parts[b].size
        product(False, rows, breadth, columns, block, stride, self.expansions[b], breadth, &self.half[0],
                breadth)
        product(True, height, breadth, rows, self.expansions[a], height, &self.half[0], breadth, out,
                out_stride)

    cdef void contract_hessian(self) noexcept nogil:
        cdef Py_ssize_t j, other, row, column, side = self.raw.size
        cdef double* hessian = self.raw.sums.hessian
        cdef double* out
        cdef int a, b
        for j in range(self.problem.k):
            for a in range(ALL_PARTS):
                row = place(self.raw, j, a)
                mirror(hessian + row * side + row, self.raw.problem.parts[a].size, side)
                for other in range(j + 1):
                    for b in range(a + 1 if other == j else ALL_PARTS):
                        column = place(self.raw, other, b)
                        out = self.sums.hessian + place(self, j, a) * self.size + place(self, other, b)
                        self.contract(a, b, hessian + row * side + column, side, out, self.size)

    cdef void contract_moments(self, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t size = self.problem.parts[SCALE].size, raw_size = self.raw.problem.parts[SCALE].size
        cdef double* raw = self.raw.sums.moments + j * (raw_size + 1) * (raw_size + 1)
        cdef double* own = self.sums.moments + j * (size + 1) * (size + 1)
        own[0] = raw[0]
        product(True, size, 1, raw_size, self.expansions[<int>SCALE], size, raw + raw_size + 1, raw_size + 1,
                own + size + 1, size + 1)
        mirror(raw + raw_size + 2, raw_size, raw_size + 1)
        self.contract(SCALE, SCALE, raw + raw_size + 2, raw_size + 1, own + size + 2, size + 1)

    def scores(self, const double[::1] theta, Py_ssize_t start, Py_ssize_t stop, bint of_truncation=False):
        if theta.shape[0] != self.size:
            raise ValueError(f"theta must have {self.size} entries, not {theta.shape[0]}.")
        self.expand(&theta[0])
        raw = self.raw.scores(self.coefficients, start, stop, of_truncation)
        return np.concatenate([
            self.matrices[a].T @ raw[place(self.raw, j, a):][:len(self.matrices[a])]
            for j in range(self.problem.k) for a in range(ALL_PARTS)])


cdef inline Py_ssize_t place(Likelihood likelihood, Py_ssize_t j, int part) noexcept nogil:
    return j * likelihood.problem.width + likelihood.problem.parts[part].offset


cdef void mirror(double* matrix, Py_ssize_t size, Py_ssize_t stride) noexcept nogil:
    """Copies the lower triangle to the upper."""
    cdef Py_ssize_t a, b
    for a in range(size):
        for b in range(a):
            matrix[b * stride + a] = matrix[a * stride + b]


cdef void product(bint transposed, int rows, int columns, int inner, const double* left, int left_stride,
                  const double* right, int right_stride, double* out, int out_stride) noexcept nogil:
    """out = left @ right, or left.T @ right, for row-major matrices."""
    cdef double one = 1, zero = 0
    if rows and columns:
        dgemm("N", "T" if transposed else "N", &columns, &rows, &inner, &one, <double*>right, &right_stride,
              <double*>left, &left_stride, &zero, out, &out_stride)
