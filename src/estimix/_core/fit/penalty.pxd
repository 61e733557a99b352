from estimix._core.kernel.interface cimport Order, Problem, Sums


cdef class Penalty:
    cdef double rows, level, shape, skew, extreme_skew, tail, gate
    cdef const double[::1] scale_means, gate_means
    cdef double[::1] scratch

    cdef double subtract(self, const Problem* problem, const double* theta, Order order,
                         Sums* sums) noexcept nogil
