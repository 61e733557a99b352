from estimix._core.mcmc.log_posterior cimport LogPosterior

cdef enum:
    MOST_SDS = 2  # of one curve


cdef class CurvePrior:
    cdef CurvePrior next
    cdef const Py_ssize_t[::1] at
    cdef const double[:, ::1] roughness
    cdef Py_ssize_t size, count, breadth
    cdef double share, log_scale, df
    cdef double logs[MOST_SDS]
    cdef double height  # the log density at `logs`, with coefficients of zero
    cdef double[::1] precisions

    cdef double weigh(self, const double* logs, double* precisions) noexcept nogil
    cdef void set_logs(self, const double* logs) noexcept nogil
    cdef double gap(self, const double* point, Py_ssize_t a) noexcept nogil
    cdef void add_precision(self, const double* precisions, double* matrix, Py_ssize_t stride) noexcept nogil


cdef class SmoothPosterior(LogPosterior):
    cdef readonly LogPosterior plain
    cdef readonly tuple curves
    cdef CurvePrior first
