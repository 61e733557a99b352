from estimix._core.fit.likelihood cimport Likelihood


cdef class Target:
    cdef readonly Likelihood likelihood
    cdef readonly Py_ssize_t size  # of a point
    cdef const Py_ssize_t[::1] slots
    cdef const double[::1] held, prior_mean, scale_means, shift, skew_stretch, tail_stretch
    cdef const double[:, ::1] prior_root
    cdef double level_shape, level_scale, df_shape, df_rate, concentration, skew_share
    cdef double[::1] entries, theta, slopes, gaps

    cdef double evaluate(self, const double* point, double* gradient) except? -1 nogil
    cdef bint place(self, const double* point) noexcept nogil
    cdef double level(self, const double* row) noexcept nogil
    cdef double log_prior(self, bint sloped) noexcept nogil
    cdef double normal_prior(self, Py_ssize_t j, bint sloped) noexcept nogil
    cdef double dirichlet_prior(self) noexcept nogil
    cdef void pull_back(self, double* gradient) noexcept nogil
