cdef enum:
    PANEL_BITS = 3  # eight panels to each doubling
    PANELS = 256
    POINTS = 12


# One side of the standardised distribution, turned to face right: skew is negative on the thin side.
cdef struct Tail:
    double df
    double skew
    double unit  # the shortest distance over which the density can change its character
    bint is_tabulated
    char is_built[PANELS]
    double table[PANELS][POINTS]


cdef void set_tail(Tail* tail, double df, double skew, bint is_tabulated) noexcept nogil
cdef double log_beyond(Tail* tail, double distance, double* hazard) noexcept nogil
