# Between a part's coefficients and its linear predictor. Nothing else reads a part's columns.


cdef void predict(const Block* block, Py_ssize_t j, int a) noexcept nogil:
    """Fills in a part that varies."""
    cdef const Predictor* predictor = &block.problem.parts[a]
    cdef const double* known = predictor.known
    cdef double* out = block.components[j].values[a]
    cdef lanes shift = splat((a == SCALE) * block.problem.scale_offset)
    cdef Py_ssize_t i, n = block.n, start = block.start
    combine(predictor.columns + start, block.problem.stride, parameters(block, j, a),
            predictor.size - predictor.sparse, n, out)
    for i in range(predictor.band_count):
        combine_band(band_on(block, &predictor.bands[i], 0), parameters(block, j, a), real_rows(block), out)
    if known != NULL or first(shift) != 0:
        for i from 0 <= i < n by WIDTH:
            store(out + i, load(out + i) + (shift if known == NULL else shift + load(known + start + i)))
    if predictor.shifts != NULL and predictor.shifts[j] != NULL:
        known = predictor.shifts[j] + start
        for i from 0 <= i < n by WIDTH:
            store(out + i, load(out + i) + load(known + i))
    if predictor.link != 0:
        apply_link(&block.components[j], a, predictor.link)


cdef Py_ssize_t list_columns(const Block* block, Py_ssize_t j, int a, const double* factor, double* space,
                             Column* out) noexcept nogil:
    """Lists a part's columns, each times `factor` unless that is NULL. Products are written to `space`."""
    cdef const Predictor* predictor = &block.problem.parts[a]
    cdef Py_ssize_t c, dense = list_dense(block, j, a, factor, space, out)
    if not predictor.sparse:
        return dense
    if factor == NULL:
        factor, space = common(block, ONES), block.expanded + sparse_before(block.problem, a) * STRIDE
    else:
        space += dense * STRIDE
    for c in range(predictor.sparse):
        memset(space + c * STRIDE, 0, block.n * sizeof(double))
        out[dense + c] = Column(space + c * STRIDE, j * block.problem.width + predictor.offset + dense + c)
    for c in range(predictor.band_count):
        expand_band(band_on(block, &predictor.bands[c], -dense), factor, real_rows(block), space)
    return predictor.size


cdef Py_ssize_t list_dense(const Block* block, Py_ssize_t j, int a, const double* factor, double* space,
                           Column* out) noexcept nogil:
    """The same, without those of smooth terms."""
    cdef const Predictor* predictor = &block.problem.parts[a]
    cdef Py_ssize_t c
    for c in range(predictor.size - predictor.sparse):
        out[c].index = j * block.problem.width + predictor.offset + c
        if predictor.columns == NULL:
            out[c].values = <const double*>common(block, ONES) if factor == NULL else factor
            continue
        out[c].values = predictor.columns + c * block.problem.stride + block.start
        if factor != NULL:
            multiply(out[c].values, factor, block.n, space + c * STRIDE)
            out[c].values = space + c * STRIDE
    return predictor.size - predictor.sparse


cdef inline bint is_curved(Order order, bint is_diagonal, int a, int b) noexcept nogil:
    """Whether a step uses the second derivative in parts a <= b."""
    cdef bint in_m_step = a != GATE and b != GATE and (a == b or not is_diagonal)
    return order == HESSIAN or order == EM_CURVATURE and in_m_step


cdef Py_ssize_t list_scores(const Block* block, Py_ssize_t j, Py_ssize_t source, double* space,
                            Column* out) noexcept nogil:
    """Lists every free column of a component, each times its part's column of FIRST or PLAIN."""
    cdef Py_ssize_t count = 0
    cdef int a
    for a in range(PARTS):
        if block.components[j].wanted[a]:
            count += list_columns(block, j, a, common(block, source + a), space + count * STRIDE, out + count)
    return count


cdef void write_outputs(const Block* block, Py_ssize_t j, Py_ssize_t slopes) noexcept nogil:
    """Copies out the rows' derivatives, for coefficients that are too many to be in theta."""
    cdef double* out
    cdef int a, b
    for a in range(PARTS):
        for b in range(a if block.order == HESSIAN else PARTS, PARTS + 1):
            out = block.problem.outputs[output_place(j, a, b)]
            if out != NULL:
                memcpy(out + block.start, block.components[j].second + pair(a, b) if b < PARTS
                       else common(block, (FIRST if a == GATE else slopes) + a), block.n * sizeof(double))


cdef void add_own_terms(const Block* block, Py_ssize_t j, Py_ssize_t slopes, Sums* sums) noexcept nogil:
    """A component's gradient, from the columns at `slopes`, and its own block of the Hessian, from SECOND."""
    cdef const Component* component = &block.components[j]
    cdef Py_ssize_t size, count, side = block.problem.k * block.problem.width
    cdef Column first_column
    cdef int a, b
    if block.problem.outputs != NULL:
        write_outputs(block, j, slopes)
    for a in range(PARTS):
        if not component.wanted[a]:
            continue
        size = list_dense(block, j, a, NULL, NULL, block.left)
        first_column.values, first_column.index = common(block, slopes + a), 0
        add_products(&first_column, 1, block.left, size, False, block.n, sums.gradient, 1)
        count = 0
        for b in range(a, PARTS):
            if component.wanted[b] and is_curved(block.order, component.is_diagonal, a, b):
                count += list_dense(block, j, b, component.second + pair(a, b),
                                    block.products + count * STRIDE, block.right + count)
        if count:
            add_products(block.left, size, block.right, count, True, block.n, sums.hessian, side)
        if block.problem.parts[a].band_count:
            add_own_bands(block, j, a, &first_column, count, sums)


cdef void add_own_bands(const Block* block, Py_ssize_t j, int a, const Column* slope, Py_ssize_t count,
                        Sums* sums) noexcept nogil:
    """The terms in part a's bands. The dense columns of parts from a on are the first `count` of `right`."""
    cdef const Component* component = &block.components[j]
    cdef const Predictor* parts = &block.problem.parts[0]
    cdef Py_ssize_t c, other, n = real_rows(block), width = block.problem.width
    cdef Py_ssize_t side = block.problem.k * width
    cdef Band band
    cdef int b
    for b in range(a):
        if component.wanted[b] and is_curved(block.order, component.is_diagonal, b, a):
            count += list_dense(block, j, b, component.second + pair(b, a), block.products + count * STRIDE,
                                block.right + count)
    for c in range(parts[a].band_count):
        band = band_on(block, &parts[a].bands[c], j * width + parts[a].offset)
        add_band_by_columns(band, slope, 1, n, block.cells, sums.gradient, 1)
        add_band_by_columns(band, block.right, count, n, block.cells, sums.hessian, side)
        for b in range(a, PARTS):
            if not (component.wanted[b] and is_curved(block.order, component.is_diagonal, a, b)):
                continue
            for other in range(c if b == a else 0, parts[b].band_count):
                add_band_by_band(band, band_on(block, &parts[b].bands[other], j * width + parts[b].offset),
                                 component.second + pair(a, b), n, block.cells, sums.hessian, side)
