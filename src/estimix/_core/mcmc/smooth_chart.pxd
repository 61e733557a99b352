from estimix._core.mcmc.hmc_moves cimport Charts
from estimix._core.mcmc.smooth_prior cimport SmoothPosterior


cdef class SmoothChart(Charts):
    cdef SmoothPosterior density
    cdef const Py_ssize_t[::1] order
    cdef const double[:, ::1] information, border
    cdef const double[::1] diagonal, linear
    cdef int dense, levels
    cdef double[:, ::1] factor, scaled
    cdef double[::1] roots, centre, spare

    cdef int refresh(self) except -1 nogil
    cdef void add_scaled(self, bint to_levels, double amount, double* values) noexcept nogil


cdef bint factorise(double* matrix, int size) noexcept nogil
cdef void solve(const double* factor, int size, bint transposed, double* values) noexcept nogil
cdef void times_transpose(const double* factor, int size, double* values) noexcept nogil
