from estimix._core.kernel.interface cimport Kernel, Order, Pass, Problem, Sums


cdef class Likelihood:
    cdef const Kernel* kernel
    cdef Problem problem, truncation, groups
    cdef Pass add  # by row, or by group
    cdef bint is_truncated
    cdef Sums sums  # filled by run()
    cdef readonly Py_ssize_t size  # of theta
    cdef object sample, share_out, stop, bands
    cdef bint shared, first_order
    cdef double[::1] totals, partial, scratch
    cdef double work
    cdef double effort  # a pass costs this many times one over exact rows

    cdef int run(self, const double* theta, Order order) except -1 nogil
    cdef int spend(self, double work) except -1 nogil
    cdef Py_ssize_t used(self, Order order) noexcept nogil
    cdef Sums sums_in(self, double* buffer) noexcept nogil
    cdef int add_slice(self, const double* theta, Order order, Py_ssize_t index, double* scratch,
                       double* buffer) except -1 nogil
    cdef void subtract_truncation(self, const double* theta, Order order, Py_ssize_t start, Py_ssize_t stop,
                                  double* scratch, Sums* sums) noexcept nogil
    cdef int run_shared(self, const double* theta, Order order) except -1
