from estimix._core.kernel.interface cimport Order
from estimix._core.fit.likelihood cimport Likelihood
from estimix._core.fit.penalty cimport Term

# The objective at one theta. Derivatives are in the free parameters.
ctypedef struct Point:
    Order order
    double value
    double loglik
    double* theta
    double* counts
    double* precisions
    double* gradient
    double* information  # minus the Hessian, or the M-step's curvature: both triangles


cdef class Objective:
    cdef Likelihood likelihood
    cdef Term terms  # the first of a linked list, which needs no GIL to walk
    cdef const Py_ssize_t[::1] slots
    cdef Py_ssize_t free

    cdef Py_ssize_t point_size(self) noexcept nogil
    cdef Point point_in(self, double* buffer) noexcept nogil
    cdef double subtract_terms(self, const double* theta, Order order) noexcept nogil
    cdef int evaluate(self, Point* point, Order order) except -1 nogil
