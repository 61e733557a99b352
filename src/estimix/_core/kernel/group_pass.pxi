# The likelihood pass when all the rows of a group share a component.
#
# The formulas at the head of row_pass.pxi hold for a group, with a_j the sum of its rows' log-densities. Its
# shares are known only after all its rows, so they are swept twice: for the densities, and then for the
# derivatives. Groups lie side by side in bundles of ROW_MULTIPLE, so each lane sums one group. Where that
# would waste much on padding, a bundle is stacked: its groups follow one another, each in whole blocks.

# Bundles that fit in one block together, or one that is longer than a block.
ctypedef struct Run:
    Block* rows
    Block* groups  # has a row for each group, and the gate
    const Py_ssize_t* starts  # the first row of each bundle, and the end of the last
    Py_ssize_t bundles
    const Py_ssize_t* ends  # where each group of a stacked bundle ends, and otherwise 0
    Py_ssize_t* lane  # the one group that the block's rows belong to, or -1
    double* scores  # `width` columns for each component: each group's gradient, times its weight and share
    Column* listed  # those that are in use
    Py_ssize_t* counts  # of them, for each component
    double* effects  # the scratch of effects.pxi


cdef Py_ssize_t group_scratch_size(const Problem* problem) noexcept nogil:
    """What a pass by group needs beyond one by row."""
    cdef Py_ssize_t size = problem.k * problem.width
    return (round_up(block_size(problem.groups)) + effects_size(problem)
            + size * (STRIDE + 2) + problem.k)


cdef inline bint is_long(const Run* run) noexcept nogil:
    """Whether each sweep must visit the rows again."""
    return run.starts[run.bundles] - run.starts[0] > BLOCK


cdef inline void move_to(const Run* run, Py_ssize_t position) noexcept nogil:
    run.rows.start, run.rows.n = position, min(<Py_ssize_t>BLOCK, run.starts[run.bundles] - position)
    run.lane[0] = 0 if run.ends[0] else -1
    while run.ends[0] and run.ends[run.lane[0]] <= position:
        run.lane[0] += 1


cdef inline lanes for_rows(Py_ssize_t lane, const double* values, Py_ssize_t g) noexcept nogil:
    """The groups' values for the register of rows from g. `lane` is the run's."""
    return load(values + g) if lane < 0 else splat(values[lane])


cdef inline void add_from_rows(Py_ssize_t lane, double* out, Py_ssize_t g, lanes sums) noexcept nogil:
    """The way back: adds such a register's sums to their groups."""
    if lane < 0:
        store(out + g, load(out + g) + sums)
    else:
        out[lane] += total(sums)


cdef inline void add_by_group(const Run* run, const double* values, const double* weights,
                              double* out) noexcept nogil:
    """Adds a column of the block of rows to one of the groups. `weights` may be NULL."""
    cdef Py_ssize_t bundle, lane, i, low, high, position = run.rows.start, only = run.lane[0]
    cdef lanes sums[ROW_MULTIPLE]
    cdef lanes value
    for bundle in range(run.bundles):
        low, high = max(run.starts[bundle] - position, 0), min(run.starts[bundle + 1] - position, run.rows.n)
        for lane in range(ROW_MULTIPLE // WIDTH):
            sums[lane] = splat(0)
        for i from low <= i < high by ROW_MULTIPLE:
            for lane in range(ROW_MULTIPLE // WIDTH):
                value = load(values + i + lane * WIDTH)
                if weights != NULL:
                    value = if_positive(load(weights + i + lane * WIDTH),
                                        value * load(weights + i + lane * WIDTH))
                sums[lane] += value
        for lane in range(ROW_MULTIPLE // WIDTH):
            add_from_rows(only, out, bundle * ROW_MULTIPLE + lane * WIDTH, sums[lane])


cdef void spread_by_group(const Run* run, const double* values, const double* factors,
                          double* out) noexcept nogil:
    """Gives each row of the block its group's value, times its own entry of `factors` unless that is NULL."""
    cdef Py_ssize_t bundle, lane, i, low, high, position = run.rows.start, only = run.lane[0]
    cdef lanes value
    for bundle in range(run.bundles):
        low, high = max(run.starts[bundle] - position, 0), min(run.starts[bundle + 1] - position, run.rows.n)
        for lane from 0 <= lane < ROW_MULTIPLE by WIDTH:
            value = for_rows(only, values, bundle * ROW_MULTIPLE + lane)
            for i from low + lane <= i < high by ROW_MULTIPLE:
                store(out + i, value if factors == NULL else value * load(factors + i))


cdef void visit_rows(const Run* run, Py_ssize_t position) noexcept nogil:
    """Leaves each component's density on the block that starts here."""
    cdef Block* block = run.rows
    move_to(run, position)
    load_weights(block, block.n)
    evaluate_densities(block)


cdef void sum_densities(const Run* run, Sums* sums) noexcept nogil:
    """The first sweep. Leaves each group's log-density, times its weight, in SHARE."""
    cdef Block* block = run.rows
    cdef const Component* c
    cdef Py_ssize_t position, i, j, k = block.problem.k
    for j in range(k):
        fill(own(run.groups, j, SHARE), 0, run.groups.n)
    for position from run.starts[0] <= position < run.starts[run.bundles] by BLOCK:
        visit_rows(run, position)
        for j in range(k):
            c = &block.components[j]
            if c.is_factored:
                for i from 0 <= i < block.n by WIDTH:
                    store(c.exponent + i, load(c.exponent + i) + log(load(c.factor + i)))
            add_by_group(run, c.exponent, common(block, WEIGHT), own(run.groups, j, SHARE))
            if block.problem.moments:
                add_moments(block, j, sums)


cdef void share_groups(const Run* run, Sums* sums) noexcept nogil:
    """Turns SHARE into the groups' shares, and adds their log-likelihood. WORK gets 1 / weight."""
    cdef const Block* groups = run.groups
    cdef const double* weight = common(groups, WEIGHT)
    cdef double* exponent
    cdef Py_ssize_t i, j
    for j in range(groups.problem.k):
        exponent = own(groups, j, SHARE)
        if groups.is_weighted:
            for i from 0 <= i < groups.n by WIDTH:
                store(exponent + i, if_positive(load(weight + i), load(exponent + i) / load(weight + i)))
        if varies(&groups.components[j], GATE):
            predict(groups, j, GATE)
        add_logit(groups, j)
    sums.value[0] += normalise(groups, SHARE, False)
    for i from 0 <= i < groups.n by WIDTH:
        store(common(groups, WORK) + i, if_positive(load(weight + i), 1 / load(weight + i)))


cdef inline bint needs_group_scores(const Block* block) noexcept nogil:
    return block.order == SCORES or block.order == HESSIAN and block.problem.k > 1


cdef void sum_scores(const Run* run, Py_ssize_t j) noexcept nogil:
    """Adds the block's weighted scores, in FIRST, to those of their groups."""
    cdef Block* block = run.rows
    cdef Py_ssize_t c, width = block.problem.width
    cdef double* out
    run.counts[j] = list_scores(block, j, FIRST, block.products, block.right)
    for c in range(run.counts[j]):
        out = run.scores + (j * width + c) * STRIDE
        if block.start == run.starts[0]:
            fill(out, 0, run.groups.n)
            run.listed[j * width + c] = Column(out, block.right[c].index)
        add_by_group(run, block.right[c].values, NULL, out)


cdef void add_shared_rows(const Run* run, Py_ssize_t j, Sums* sums) noexcept nogil:
    """Adds the derivatives of the block's rows. To them a group's share is only a weight, as in an M-step."""
    cdef Block* block = run.rows
    spread_by_group(run, own(run.groups, j, SHARE), block.problem.weights + block.start,
                    common(block, WEIGHT))
    fill(own(block, j, SHARE), 1, block.n)
    weigh(block, j, False, sums)
    add_own_terms(block, j, FIRST, sums)
    if needs_group_scores(block):
        sum_scores(run, j)


cdef void sum_derivatives(const Run* run, Sums* sums) noexcept nogil:
    """The second sweep."""
    cdef Block* block = run.rows
    cdef Py_ssize_t position, j
    for position from run.starts[0] <= position < run.starts[run.bundles] by BLOCK:
        if is_long(run):
            visit_rows(run, position)
        for j in range(block.problem.k):
            differentiate(block, j)
            add_shared_rows(run, j, sums)


cdef void add_gate_scores(const Run* run, Py_ssize_t j, Sums* sums) noexcept nogil:
    """Adds the gate's gradient, and lists its scores after the component's others."""
    cdef const Block* groups = run.groups
    cdef Py_ssize_t c, size, at = j * groups.problem.width + run.counts[j]
    cdef Column ones = Column(common(groups, ONES), 0)
    cdef double* weighted = own(groups, j, PRECISION)
    multiply(own(groups, j, SHARE), common(groups, WEIGHT), groups.n, weighted)
    size = list_columns(groups, j, GATE, weighted, run.scores + at * STRIDE, run.listed + at)
    add_products(&ones, 1, run.listed + at, size, False, groups.n, sums.gradient, 1)
    run.counts[j] += size


cdef void add_outer_products(const Run* run, Py_ssize_t j, Sums* sums) noexcept nogil:
    """What not knowing the groups' components takes from the information, up to this component's columns."""
    cdef const Block* groups = run.groups
    cdef Py_ssize_t i, c, other, n = groups.n, width = groups.problem.width, side = groups.problem.k * width
    cdef const Column* listed = run.listed + j * width
    cdef double* factor = common(groups, SLOPES)
    cdef lanes share, inverse
    for other in range(j, -1, -1):
        if other >= j - 1:  # one factor serves for all the earlier components
            for i from 0 <= i < n by WIDTH:
                share, inverse = load(own(groups, j, SHARE) + i), load(common(groups, WORK) + i)
                store(factor + i, inverse * (if_positive(share, 1 / share - 1) if other == j else splat(-1)))
            for c in range(run.counts[j]):
                multiply(listed[c].values, factor, n, groups.products + c * STRIDE)
                groups.right[c] = Column(groups.products + c * STRIDE, listed[c].index)
        add_products(run.listed + other * width, run.counts[other], groups.right, run.counts[j], other == j,
                     n, sums.hessian, side)


cdef void sort_scores(const Run* run, Py_ssize_t j) noexcept nogil:
    """By parameter, as only the Hessian's lower triangle is read."""
    cdef Column* listed = run.listed + j * run.groups.problem.width
    cdef Py_ssize_t c, at
    for c in range(1, run.counts[j]):
        at = c
        while at > 0 and listed[at - 1].index > listed[at].index:
            listed[at - 1], listed[at] = listed[at], listed[at - 1]
            at -= 1


cdef void add_run(const Run* run, Sums* sums) noexcept nogil:
    """`sums.scores` points at the run's first group."""
    cdef const Block* groups = run.groups
    cdef const Column* column
    cdef Py_ssize_t j, c, k = groups.problem.k
    if groups.problem.effects:
        sum_marginal_densities(run, sums)
    else:
        sum_densities(run, sums)
    share_groups(run, sums)
    if groups.order == VALUE:
        return
    memset(run.counts, 0, k * sizeof(Py_ssize_t))
    if groups.problem.effects:
        sum_marginal_derivatives(run, sums)
    else:
        sum_derivatives(run, sums)
    for j in range(k):
        if groups.components[j].wanted[GATE]:
            add_gate_scores(run, j, sums)
        if groups.order == HESSIAN and k > 1:
            sort_scores(run, j)
            add_outer_products(run, j, sums)
        for c in range(run.counts[j] if groups.order == SCORES else 0):
            column = run.listed + j * groups.problem.width + c
            memcpy(sums.scores + column.index * sums.scores_stride, column.values, groups.n * sizeof(double))


cdef Py_ssize_t first_bundle_from(const Problem* problem, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = round_up(problem.groups.rows) // ROW_MULTIPLE
    while low < high:
        middle = (low + high) // 2
        if problem.bundles[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low


cdef void add_groups(const Problem* problem, const double* theta, Order order, Py_ssize_t start,
                     Py_ssize_t stop, double* scratch, Sums* sums) noexcept nogil:
    """Adds the bundles whose first rows are among start:stop."""
    cdef Block rows, groups
    cdef Intervals intervals
    cdef Run run
    cdef Sums moving = sums[0]
    cdef Py_ssize_t j, size = problem.k * problem.width
    cdef Py_ssize_t lowest = first_bundle_from(problem, start), end = first_bundle_from(problem, stop)
    cdef Py_ssize_t lane, bundle = lowest
    cdef const Py_ssize_t* ends = problem.bundles + round_up(problem.groups.rows) // ROW_MULTIPLE + 1
    cdef double weight = 0
    open_block(&groups, NULL, problem.groups, theta, order, scratch)
    run.rows, run.groups, run.effects = &rows, &groups, scratch + round_up(block_size(problem.groups))
    run.scores = run.effects + effects_size(problem)
    run.listed = <Column*>(run.scores + size * STRIDE)
    run.counts = <Py_ssize_t*>(run.listed + size)
    open_block(&rows, &intervals, problem, theta, order, scratch + round_up(group_scratch_size(problem)))
    for j in range(problem.k):  # the gate is the groups'
        rows.components[j].masks[GATE], rows.components[j].wanted[GATE] = 0, False
    while bundle < end:
        run.starts, run.bundles = problem.bundles + bundle, 1
        run.ends, run.lane = ends + bundle * ROW_MULTIPLE, &lane
        while bundle + run.bundles < end and run.starts[run.bundles + 1] - run.starts[0] <= BLOCK:
            run.bundles += 1
        groups.start, groups.n = bundle * ROW_MULTIPLE, run.bundles * ROW_MULTIPLE
        weight += load_weights(&groups, min(groups.n, problem.groups.rows - groups.start))
        if order == SCORES:
            moving.scores = sums.scores + (bundle - lowest) * ROW_MULTIPLE
        add_run(&run, &moving)
        if is_gated(problem):
            add_gate_normaliser(&groups, sums)
        bundle += run.bundles
    if not is_gated(problem):
        add_constant_normaliser(&groups, weight, sums)
