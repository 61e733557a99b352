from estimix._core.fit.objective cimport Objective, Point


cdef class Stepper:
    cdef Objective objective
    cdef Py_ssize_t free, pivot
    cdef double[::1] buffer
    cdef double* step  # in the free parameters
    cdef double* metric
    cdef double* reach
    cdef double* room
    cdef double* pinned
    cdef double* product
    cdef double* change
    cdef double* factor
    cdef double* ties
    cdef double damping
    cdef bint try_newton
    # These describe the last proposal.
    cdef bint is_newton
    cdef double gain, curvature, stretch
    cdef Py_ssize_t longest

    cdef void reset(self) noexcept nogil
    cdef int propose(self, Point* point) except -1 nogil
    cdef void take(self, const double* theta, double* out) noexcept nogil
    cdef void learn(self, double achieved) noexcept nogil
    cdef void guess_information(self, Point* point) noexcept nogil
    cdef void update_information(self, const Point* old, Point* new) noexcept nogil
    cdef void constrain(self, Point* point) noexcept nogil
    cdef void measure(self, const Point* point) noexcept nogil
    cdef int solve(self, const Point* point, double damping) except -1 nogil
    cdef void describe(self, const Point* point) noexcept nogil
