# What a kernel takes and offers. The kernel is compiled once for each CPU level; dispatch picks one.

cdef enum:
    ROW_MULTIPLE = 8  # columns are padded to a multiple of the widest register
    BLOCK = 256  # rows handled together, so that their intermediates stay in cache
    STRIDE = 264  # a scratch column; the gap keeps columns out of one another's cache sets

# A component's parameters come in parts, each acting through its own linear predictor.
cdef enum:
    LOCATION
    SCALE  # log sigma^2, or sigma^2 in a family where that may be zero
    GATE  # logit of the proportion
    ZERO  # logit of an extra mass at zero; it has no parameters if there is none
    SKEW
    TAIL  # 1 / df, in which the density is smooth through df = infinity
    PARTS

# The Cholesky factor of the random effects' covariance comes last. No family sees it.
cdef enum:
    RANDOM = PARTS
    ALL_PARTS
    MOST_EFFECTS = 10

cdef enum Order:
    VALUE
    GRADIENT
    SCORES  # also each row's gradient, without the gate's normalising term
    EM_CURVATURE  # also the curvature for an M-step: one block a component
    HESSIAN

# How a climb treats a part's parameters. mixtures/model/parts.py explains the fields.
ctypedef struct Steps:
    double information
    int power
    int decay
    double reach
    double growth
    double limit

cdef enum:
    RUN = 4  # the non-zeros in a row of a cubic spline's basis

# Some of a sparse basis: row i has `length` values, from `values + i * step`, for its part's coefficients
# from `offset + first[i]`. A spline is one band, a tensor is several, and a random effect's has length 1.
ctypedef struct Band:
    const int* first
    const double* values
    Py_ssize_t step
    Py_ssize_t offset
    Py_ssize_t places  # `first` is below this
    int length  # 1 or RUN

ctypedef struct Predictor:
    const double* columns  # column-major; NULL for a constant
    const Band* bands  # in the order of their coefficients
    Py_ssize_t band_count
    Py_ssize_t sparse  # the last of the `size` coefficients, which belong to the bands
    const double* known  # the formula's offset, or NULL
    const double* const* shifts  # NULL, or for each component a further offset or NULL
    Py_ssize_t size
    Py_ssize_t offset  # among a component's parameters
    bint free  # whether its derivatives are wanted
    bint bounded  # whether it is a constant that may reach zero, and not pass it
    double link  # the family is given exp(link * predictor), or the predictor itself if this is 0
    Steps steps

ctypedef struct Problem:
    int family
    const double* y  # on the location's scale
    const double* response  # more columns that describe y, as the family defines them
    const double* mass  # the log of 1[y = 0], in the units of the family's kernel; NULL without a ZERO part
    # Two columns, or NULL: each row's interval, measured from y, or as counts. Equal ends mean an exact row.
    const double* bounds
    bint standardised  # whether the family's density is g(z) / sigma
    const double* weights  # NULL when all are 1
    Py_ssize_t rows
    Py_ssize_t stride  # between columns
    Py_ssize_t k
    Py_ssize_t width  # parameters in one component
    Predictor parts[7]
    Py_ssize_t effects  # how many columns the RANDOM part has
    double scale_offset  # added to every log sigma^2
    bint moments  # whether to fill Sums.moments
    # Under group=, the same problem with a row for each group, and otherwise NULL. The rows here are then
    # interleaved in bundles of ROW_MULTIPLE groups, each of which starts at its entry of `bundles`.
    const Problem* groups
    const Py_ssize_t* bundles
    # NULL, or the columns that take each row's weighted derivatives in the predictors: see `output_place`.
    double* const* outputs
    double* log_densities  # NULL, or a column for each component that takes the rows' own, unweighted


cdef inline Py_ssize_t output_place(Py_ssize_t j, int a, int b) noexcept nogil:
    """For the second derivative in parts a <= b. A `b` of PARTS is the first, and the gate's is the share."""
    return (j * PARTS + a) * (PARTS + 1) + b


cdef inline bint is_gated(const Problem* problem) noexcept nogil:
    return problem.parts[<int>GATE].columns != NULL


cdef inline bint is_tabulated(const Problem* problem) noexcept nogil:
    """Whether one table of a continuous family's tails serves all the rows."""
    return (problem.parts[<int>SKEW].columns == NULL and problem.parts[<int>TAIL].columns == NULL
            and (problem.standardised or problem.parts[<int>SCALE].columns == NULL))


ctypedef struct Sums:
    double* value
    double* counts  # k: each component's share of the rows
    double* precisions  # k: the same shares, each times its information on the location, as 1 / sigma^2 is
    double* gradient  # k * width
    double* moments  # k lower triangles of side q + 1: sum of (1, h)(1, h)' / sigma^2 over all rows
    double* hessian  # lower triangle, side k * width
    double* scores  # k * width columns of the rows being summed
    Py_ssize_t scores_stride

ctypedef struct Argument:
    const double* values
    bint varies

ctypedef void (*Pass)(const Problem* problem, const double* theta, Order order, Py_ssize_t start,
                      Py_ssize_t stop, double* scratch, Sums* sums) noexcept nogil

ctypedef struct Kernel:
    int (*find_family)(const char* name) noexcept nogil
    void (*log_densities)(int family, const Argument* arguments, Py_ssize_t count, Py_ssize_t n,
                          double* out) noexcept nogil
    void (*density)(const Argument* arguments, Py_ssize_t n, int order, double* out) noexcept nogil
    Py_ssize_t (*scratch_size)(const Problem* problem) noexcept nogil
    Pass add_rows
    Pass add_groups
    void (*combine)(const double* columns, Py_ssize_t stride, const double* coefficients, Py_ssize_t size,
                    Py_ssize_t n, double* out) noexcept nogil
    void (*cross_products)(const double* columns, Py_ssize_t stride, Py_ssize_t size, const double* weights,
                           Py_ssize_t rows, double* scratch, double* out) noexcept nogil
    double (*weighted_sum)(const double* values, const double* weights, Py_ssize_t n) noexcept nogil
    bint (*cholesky)(double* matrix, Py_ssize_t size) noexcept nogil
