from estimix._core.fit.objective cimport Objective


cpdef enum Warp:  # how an entry of theta follows from the point's
    PLAIN
    SINH
    EXP
    SOFTPLUS  # knee * log(1 + exp(entry)): an exponential below the knee, and a line above it


cdef class LogPosterior:
    cdef readonly Objective objective
    cdef readonly Py_ssize_t size  # of a point
    cdef const Py_ssize_t[::1] warps
    cdef const double[::1] held, scale_means, skew_means, tail_means, shift, skew_stretch, tail_stretch
    cdef double knee
    cdef double[::1] entries, theta

    cdef double evaluate(self, const double* point, double* gradient) except? -1 nogil
    cdef bint place(self, const double* point) noexcept nogil
    cdef double sigma(self, const double* row) noexcept nogil
    cdef double skew(self, const double* row) noexcept nogil
    cdef double tail(self, const double* row) noexcept nogil
    cdef void pull_back(self, double* slopes, double* gradient) noexcept nogil
