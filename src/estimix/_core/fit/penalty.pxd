from estimix._core.kernel.interface cimport Order, Problem, Sums

# What a term works on. It takes its derivatives off those in `sums`.
ctypedef struct Evaluation:
    const Problem* problem
    const double* theta
    Order order
    Sums* sums

# A linear function of consecutive parameters.
ctypedef struct Direction:
    Py_ssize_t start
    Py_ssize_t size
    const double* coefficients


cdef class Term:
    cdef Term next
    cdef Py_ssize_t start, size  # its part's entries in a row of theta
    cdef double weight
    cdef bint needs_moments
    cdef const double[::1] means
    cdef double[::1] scratch

    cdef double subtract(self, const Evaluation* at) noexcept nogil
    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil
    cdef Direction direction(self, const Evaluation* at, Py_ssize_t j,
                             const double* coefficients) noexcept nogil


cdef inline double along(const Evaluation* at, Direction d) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t a
    for a in range(d.size):
        result += d.coefficients[a] * at.theta[d.start + a]
    return result


cdef void subtract_slope(const Evaluation* at, Direction d, double amount) noexcept nogil
cdef void subtract_entry(const Evaluation* at, Py_ssize_t row, Py_ssize_t column,
                         double amount) noexcept nogil
cdef void subtract_outer(const Evaluation* at, Direction rows, Direction columns,
                         double amount) noexcept nogil
