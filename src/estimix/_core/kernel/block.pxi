# The scratch space of a pass, for one block of rows.

# Scratch columns that each component keeps for a block.
cdef enum:
    SHARE  # the exponent of the density, and then the responsibility r
    FACTOR
    PRECISION
    LOGIT  # and then the proportion
    ZERO_CHANCE
    NONZERO_SHARE
    PREDICTED  # by part; the location's is the residual
    FAMILY_COLUMNS = PREDICTED + PARTS
    OWN = FAMILY_COLUMNS + KEPT

# Scratch columns that the components use in turn.
cdef enum:
    ONES = 0
    WEIGHT = 1
    WORK = 2
    SLOPES = 3  # by part: s
    FIRST = SLOPES + PARTS  # by part: weight * r * s
    PLAIN = FIRST + PARTS  # by part: -r * s
    SECOND = PLAIN + PARTS  # by pair of parts
    COMMON = SECOND + PARTS * (PARTS + 1) // 2

cdef enum:
    ORDINARY = LOCATION_AND_SCALE | 1 << GATE

ctypedef struct Block:
    const Problem* problem
    const double* theta
    Order order
    Py_ssize_t start
    Py_ssize_t n  # rows, padded
    bint is_weighted  # false if every row, the padding included, has weight 1
    Component* components
    Intervals* intervals  # NULL if every row is exact
    double* common
    double* own
    double* products  # `width` + 1 columns
    double* scores  # `width` columns for each component but the last
    double* expanded  # a column for each sparse coefficient, and then space for a band's sums
    double* cells
    Column* left
    Column* right
    Column* earlier  # the filled columns of `scores`
    Py_ssize_t earlier_count


cdef Py_ssize_t block_size(const Problem* problem) noexcept nogil:
    cdef Py_ssize_t k = problem.k, width = problem.width
    return (k * (CONSTANTS * ROW_MULTIPLE + sizeof(Component) // sizeof(double))
            + (COMMON + k * OWN + k * width + 1) * STRIDE + 2 * (k + 2) * (width + 1)
            + sparse_before(problem, PARTS) * (STRIDE + RUN * RUN))


cdef inline Py_ssize_t sparse_before(const Problem* problem, int part) noexcept nogil:
    cdef Py_ssize_t count = 0
    cdef int a
    for a in range(part):
        count += problem.parts[a].sparse
    return count


cdef void lay_out(Block* block, double* scratch) noexcept nogil:
    cdef Py_ssize_t j, k = block.problem.k, width = block.problem.width
    block.common = scratch + k * CONSTANTS * ROW_MULTIPLE
    block.own = block.common + COMMON * STRIDE
    block.products = block.own + k * OWN * STRIDE
    block.scores = block.products + (width + 1) * STRIDE
    block.expanded = block.scores + (k - 1) * width * STRIDE
    block.cells = block.expanded + sparse_before(block.problem, PARTS) * STRIDE
    block.components = <Component*>(block.cells + sparse_before(block.problem, PARTS) * RUN * RUN)
    block.left = <Column*>(block.components + k)
    block.right = block.left + width + 1
    block.earlier = block.right + width + 1
    for j in range(k):
        lay_out_component(block, j, scratch + j * CONSTANTS * ROW_MULTIPLE)


cdef void lay_out_component(const Block* block, Py_ssize_t j, double* constants) noexcept nogil:
    cdef Component* c = &block.components[j]
    cdef const Predictor* predictor
    cdef int a
    c.order, c.is_first_block, c.is_factored, c.is_diagonal = block.order, True, False, False
    c.residual, c.response_stride = own(block, j, PREDICTED + LOCATION), block.problem.stride
    c.exponent, c.factor, c.precision = own(block, j, SHARE), own(block, j, FACTOR), own(block, j, PRECISION)
    c.kept, c.constants = own(block, j, FAMILY_COLUMNS), constants
    c.first, c.second = common(block, SLOPES), common(block, SECOND)
    for a in range(PARTS):
        predictor = &block.problem.parts[a]
        c.values[a], c.masks[a] = own(block, j, PREDICTED + a), -<Py_ssize_t>(predictor.columns != NULL)
        c.free[a] = predictor.free and not (a == GATE and j == 0)  # the first logit is the others' reference
        c.wanted[a] = c.free[a] and not (predictor.bounded and block.order == EM_CURVATURE)
        if predictor.columns == NULL and predictor.size:
            fill(c.values[a], parameters(block, j, a)[0] + (a == SCALE) * block.problem.scale_offset,
                 ROW_MULTIPLE)


cdef inline double* common(const Block* block, Py_ssize_t column) noexcept nogil:
    return block.common + column * STRIDE


cdef inline double* own(const Block* block, Py_ssize_t j, Py_ssize_t column) noexcept nogil:
    return block.own + (j * OWN + column) * STRIDE


cdef inline const double* parameters(const Block* block, Py_ssize_t j, int part) noexcept nogil:
    return block.theta + j * block.problem.width + block.problem.parts[part].offset
