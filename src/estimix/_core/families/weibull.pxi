# The Weibull: log y is the location plus sigma times a smallest extreme value, with g(z) = z - exp(z).

cdef enum:
    HAZARD = 2  # the cumulative hazard, exp(z)


cdef void weibull_density(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef lanes z, hazard
    cdef Py_ssize_t i
    standardise(&c)
    for i from 0 <= i < c.n by WIDTH:
        z = kept(&c, Z, i)
        hazard = exp(z)
        keep(&c, HAZARD, i, hazard)
        store(c.exponent + i, load(c.exponent + i) + z - hazard)


cdef void weibull_derivatives(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef RowDerivatives row
    cdef lanes hazard
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        hazard = kept(&c, HAZARD, i)
        chain_location_and_scale(kept(&c, Z, i), 1 - hazard, -hazard, kept(&c, INVERSE_SIGMA, i), &row)
        emit(&c, i, &row, LOCATION_AND_SCALE, c.order)
    component.is_diagonal = True
