from numpy.random cimport bitgen_t

from estimix._core.mcmc.log_posterior cimport LogPosterior

ctypedef struct State:
    double value  # log p
    double cover  # log q
    bint has_gradient
    double* point  # and a zero after it
    double* gradient
    double* terms  # log q_c, for each labelling and chart


cdef class Charts:
    cdef readonly Py_ssize_t count, size
    cdef Py_ssize_t labellings
    cdef double df
    cdef const double[::1] log_weights, heights
    cdef const double[:, ::1] centres
    cdef const double[:, :, ::1] columns, inverse_columns
    cdef const Py_ssize_t[:, ::1] sources, bases

    cdef void relabel(self, Py_ssize_t labelling, const double* point, double* out) noexcept nogil
    cdef double whiten(self, Py_ssize_t chart, const double* point, double* out) noexcept nogil
    cdef void locate(self, Py_ssize_t chart, const double* whitened, double stretch,
                     double* out) noexcept nogil
    cdef double cover(self, const double* point, double* terms, double* scratch) noexcept nogil
    cdef double kick(self, Py_ssize_t chart, const double* gradient, const double* position, double* momentum,
                     double length) noexcept nogil


cdef class Mover:
    cdef LogPosterior density
    cdef Charts charts
    cdef object bit_generator
    cdef bitgen_t* rng
    cdef State here, trial
    cdef double[:, ::1] points, terms
    cdef double[::1] scratch
    cdef readonly double[::1] steps, tuned
    cdef readonly long long jumps, jumps_taken, trajectories, trajectories_taken, gradients
    cdef Py_ssize_t others
    cdef public double reach

    cdef int move_others(self, double* out) except -1 nogil
    cdef void cover(self, State* state) noexcept nogil
    cdef Py_ssize_t choose(self, const double* logs, Py_ssize_t count, double log_total) noexcept nogil
    cdef bint accept(self, double log_ratio) noexcept nogil
    cdef int jump(self, double correlation) except -1 nogil
    cdef void correlate(self, double* normals, double correlation) noexcept nogil
    cdef int trajectory(self, bint tuning) except -1 nogil
    cdef double stiffness(self, Py_ssize_t chart, const State* state) noexcept nogil
    cdef Py_ssize_t enter_chart(self) except -1 nogil
    cdef double integrate(self, Py_ssize_t chart, Py_ssize_t count, double step) except? -1 nogil
