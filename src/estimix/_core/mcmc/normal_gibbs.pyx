"""The Gibbs sampler of the normal linear model, in coordinates that make prior and likelihood diagonal.

There the coefficients ``theta`` are standard normal a priori, and the residual sum of squares is a constant
plus the sum of ``(target - gain * theta) ** 2``. An iteration costs O(p), whatever the number of rows.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport sqrt
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_standard_gamma, random_standard_normal_fill


cdef inline double draw_coefficients(
    bitgen_t* rng, Py_ssize_t size, const double* gain, const double* target, double variance, double* theta
) noexcept nogil:
    """Fill ``theta`` with a draw given the variance, and return its part of the residual sum of squares."""
    cdef Py_ssize_t j
    cdef double inverse, noise, residual, squares = 0.0
    random_standard_normal_fill(rng, size, theta)
    for j in range(size):
        inverse = 1.0 / (gain[j] * gain[j] + variance)
        noise = sqrt(variance * inverse) * theta[j]
        theta[j] = target[j] * (gain[j] * inverse) + noise
        # This is target - gain * theta, without the cancellation.
        residual = target[j] * (variance * inverse) - gain[j] * noise
        squares += residual * residual
    return squares


def advance(
    bit_generator,
    const double[::1] gain,
    const double[::1] target,
    double shape,
    double scale,
    double variance,
    double[:, ::1] thetas,
    double[::1] variances,
    bint collapsed,
):
    """Run one iteration for each row of the outputs ``thetas`` and ``variances``, starting from ``variance``.

    Given ``theta``, the variance is inverse gamma with ``shape``, and ``scale`` plus half the sum above.
    If ``collapsed``, ``variances`` comes in holding draws from the marginal, where iterations start.
    """
    cdef Py_ssize_t i, size = gain.shape[0]
    cdef double squares
    cdef bitgen_t* rng = <bitgen_t*> PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
    if not (target.shape[0] == thetas.shape[1] == size > 0 and thetas.shape[0] == variances.shape[0]):
        raise ValueError("The arrays' shapes disagree.")
    with bit_generator.lock, nogil:
        for i in range(variances.shape[0]):
            if collapsed:
                variance = variances[i]
            squares = draw_coefficients(rng, size, &gain[0], &target[0], variance, &thetas[i, 0])
            variance = (scale + 0.5 * squares) / random_standard_gamma(rng, shape)
            variances[i] = variance
