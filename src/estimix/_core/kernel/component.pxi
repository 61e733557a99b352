# What a family is given, and what it gives back. A family is two functions of a Component:
#
# density      writes each row's `exponent` and `precision`, and keeps what its derivatives will need;
# derivatives  hands each row's derivatives in the parts to emit().
#
# The log-density may leave out a term in y alone. It must be finite on the padding, where y is all zeros.
# Censoring and truncation follow from these two. A family of counts adds a CountFunction for them.
# Each function first copies the Component, as the compiler must assume that any store changes the original.

from libc.string cimport strcmp

cdef enum:
    KEPT = 10  # columns that a family may keep between its two functions
    CONSTANTS = 9  # registers that it may keep from block to block
    NODES = 16  # values of the response that are tried at once, for the probability of an interval
    MOST_FAMILIES = 32
    MOST_RESPONSE_COLUMNS = 4

cdef enum:
    LOCATION_ALONE = 1 << LOCATION
    LOCATION_AND_SCALE = 1 << LOCATION | 1 << SCALE

# One component of a mixture, on one block of rows.
ctypedef struct Component:
    Py_ssize_t n  # rows, padded
    Order order
    bint is_first_block
    const double* residual  # y less the location, both on the link's scale
    const double* response
    Py_ssize_t response_stride
    double* values[6]  # by part; a constant fills one register
    Py_ssize_t masks[6]  # all ones for a part that varies, and otherwise zero
    bint free[6]
    bint wanted[6]  # free, and not held during this step
    double* kept
    double* constants
    # The results. The density is exp(exponent), times `factor` if `is_factored`.
    double* exponent
    double* factor
    bint is_factored
    double* precision  # about the row's information on the location
    double* first  # by part
    double* second  # by pair of parts
    bint is_diagonal  # an M-step may ignore the curvature between parts

ctypedef struct RowDerivatives:
    lanes first[6]
    lanes second[6][6]  # [a][b] for a <= b

ctypedef void (*BlockFunction)(Component* c) noexcept nogil

# Writes the residuals, the response columns and the terms in y alone that row `at` has at NODES other counts.
ctypedef void (*CountFunction)(const Component* row, Py_ssize_t at, const double* counts, double* residual,
                               double* columns, double* constant) noexcept nogil

# For a family that is not standardised and has a closed form: the probability between two residuals, on the
# register of rows at i, with the derivatives of its log. It is good to about 1e-13, or else negative.
ctypedef lanes (*RangeFunction)(const Component* c, Py_ssize_t i, lanes low, lanes high,
                                RowDerivatives* row) noexcept nogil

ctypedef struct Family:
    const char* name
    BlockFunction density
    BlockFunction derivatives
    CountFunction place  # NULL for a continuous family
    RangeFunction within  # NULL if quadrature must serve

cdef Family families[MOST_FAMILIES]
cdef int family_count = 0


cdef void register(const char* name, BlockFunction density, BlockFunction derivatives,
                   CountFunction place=NULL, RangeFunction within=NULL) noexcept nogil:
    global family_count
    families[family_count] = Family(name, density, derivatives, place, within)
    family_count += 1


cdef int find_family(const char* name) noexcept nogil:
    """Its number, or -1."""
    cdef int number
    for number in range(family_count):
        if strcmp(families[number].name, name) == 0:
            return number
    return -1


cdef inline lanes part(const Component* c, int which, Py_ssize_t i) noexcept nogil:
    return load(c.values[which] + (i & c.masks[which]))


cdef inline bint varies(const Component* c, int which) noexcept nogil:
    return c.masks[which] != 0


cdef inline bint is_active(const Component* c, int which) noexcept nogil:
    """False for a part that is held at zero, whose terms a family may skip."""
    return c.free[which] or varies(c, which) or c.values[which][0] != 0


cdef inline lanes response(const Component* c, int column, Py_ssize_t i) noexcept nogil:
    return load(c.response + column * c.response_stride + i)


cdef inline lanes kept(const Component* c, int column, Py_ssize_t i) noexcept nogil:
    return load(c.kept + column * STRIDE + i)


cdef inline void keep(const Component* c, int column, Py_ssize_t i, lanes value) noexcept nogil:
    store(c.kept + column * STRIDE + i, value)


cdef inline Py_ssize_t pair(int a, int b) noexcept nogil:
    """Where the column for parts a <= b starts in `second`."""
    return (b * (b + 1) // 2 + a) * STRIDE


cdef inline void emit(const Component* c, Py_ssize_t i, const RowDerivatives* row, int parts,
                      Order order) noexcept nogil:
    """Stores the derivatives in `parts`, a constant with a bit for each."""
    cdef int a, b
    for a in range(PARTS):
        if parts >> a & 1:
            store(c.first + a * STRIDE + i, row.first[a])
            for b in range(PARTS):
                if order >= EM_CURVATURE and b >= a and parts >> b & 1:
                    store(c.second + pair(a, b) + i, row.second[a][b])


# For a location-and-scale family, whose log-density is g(z) - log(sigma).

cdef enum:
    Z = 0
    INVERSE_SIGMA = 1


cdef inline void standardise(const Component* c) noexcept nogil:
    """Keeps Z and INVERSE_SIGMA, and starts the exponent at -log(sigma)."""
    cdef lanes log_inverse, inverse = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        log_inverse = -0.5 * part(c, SCALE, i)
        if i == 0 or varies(c, SCALE):
            inverse = exp(log_inverse)
        keep(c, INVERSE_SIGMA, i, inverse)
        keep(c, Z, i, load(c.residual + i) * inverse)
        store(c.exponent + i, log_inverse)
        store(c.precision + i, inverse * inverse)


cdef inline void chain_location_and_scale(lanes z, lanes slope, lanes curve, lanes inverse_sigma,
                                          RowDerivatives* out) noexcept nogil:
    """From the first two derivatives of g."""
    cdef lanes mixed = slope + z * curve
    out.first[LOCATION] = -inverse_sigma * slope
    out.first[SCALE] = -0.5 * (1 + z * slope)
    out.second[LOCATION][LOCATION] = inverse_sigma * inverse_sigma * curve
    out.second[LOCATION][SCALE] = 0.5 * inverse_sigma * mixed
    out.second[SCALE][SCALE] = 0.25 * z * mixed


cdef void log_densities(int family, const Argument* arguments, Py_ssize_t count, Py_ssize_t n,
                        double* out) noexcept nogil:
    """Element by element. The arguments are the residual, scale, skew and tail, then the response columns."""
    cdef double given[4 + MOST_RESPONSE_COLUMNS][STRIDE]
    cdef double results[3 + KEPT][STRIDE]
    cdef lanes constants[CONSTANTS]
    cdef int parts[3]
    cdef Component c
    cdef Py_ssize_t start, rows, a, i
    parts[0], parts[1], parts[2] = SCALE, SKEW, TAIL
    c.order, c.residual, c.response, c.response_stride = VALUE, given[0], given[4], STRIDE
    c.exponent, c.factor, c.precision, c.kept = results[0], results[1], results[2], results[3]
    c.constants = <double*>constants
    for a in range(3):
        c.values[parts[a]], c.masks[parts[a]] = given[1 + a], -<Py_ssize_t>arguments[1 + a].varies
        c.free[parts[a]] = c.wanted[parts[a]] = False
    for start from 0 <= start < n by BLOCK:
        rows = min(<Py_ssize_t>BLOCK, n - start)
        c.n, c.is_first_block, c.is_factored = round_up(rows), start == 0, False
        for a in range(count):
            for i in range(c.n):
                given[a][i] = arguments[a].values[(start + min(i, rows - 1)) * arguments[a].varies]
        families[family].density(&c)
        if c.is_factored:
            for i from 0 <= i < c.n by WIDTH:
                store(c.exponent + i, load(c.exponent + i) + log(load(c.factor + i)))
        memcpy(out + start, c.exponent, rows * sizeof(double))
