# Sparse algebra on the bands of smooth terms, for one block of rows. Bands have no padding.

cdef enum:
    COLUMNS_AT_ONCE = 4


cdef inline Py_ssize_t real_rows(const Block* block) noexcept nogil:
    return min(block.n, block.problem.rows - block.start)


cdef inline Band band_on(const Block* block, const Band* band, Py_ssize_t base) noexcept nogil:
    """The band from the block's first row, in a part whose coefficients start at `base`."""
    cdef Band own = band[0]
    own.first += block.start
    own.values += block.start * own.step
    own.offset += base
    return own


cdef void combine_band(Band band, const double* coefficients, Py_ssize_t n, double* out) noexcept nogil:
    cdef const double* at
    cdef const double* v
    cdef Py_ssize_t i
    coefficients += band.offset
    if band.length == 1:
        for i in range(n):
            out[i] += band.values[i * band.step] * coefficients[band.first[i]]
        return
    for i in range(n):
        at, v = coefficients + band.first[i], band.values + i * band.step
        out[i] += (at[0] * v[0] + at[2] * v[2]) + (at[1] * v[1] + at[3] * v[3])


cdef void expand_band(Band band, const double* factor, Py_ssize_t n, double* columns) noexcept nogil:
    cdef Py_ssize_t i, c
    for i in range(n):
        for c in range(band.length):
            columns[(band.offset + band.first[i] + c) * STRIDE + i] = (
                factor[i] * band.values[i * band.step + c])


cdef inline void add_multiple(double* out, double factor, const double* values, int length) noexcept nogil:
    if length == RUN:
        add_four(out, factor, values)
    else:
        out[0] += factor * values[0]


cdef inline void fill_cells(Band band, int length, const Column* columns, int count, Py_ssize_t n,
                            double* cells) noexcept nogil:
    cdef const double* factors[COLUMNS_AT_ONCE]
    cdef double* cell
    cdef Py_ssize_t i
    cdef int c
    for c in range(count):
        factors[c] = columns[c].values
    for i in range(n):
        cell = cells + band.first[i] * count * length
        for c in range(count):
            add_multiple(cell + c * length, factors[c][i], band.values + i * band.step, length)


cdef void add_band_by_columns(Band band, const Column* columns, Py_ssize_t count, Py_ssize_t n, double* cells,
                              double* out, Py_ssize_t side) noexcept nogil:
    """Adds the products to a lower triangle, or with a `side` of 1 and a column's index of 0, to a vector.

    Rows are summed in a cell for each value of `first`: a load that overlaps part of a recent store stalls.
    """
    cdef Py_ssize_t done, place, c, a, own, other
    cdef int some
    if side == 1 and count == 1 and band.length == 1 and band.places > n:  # most cells would be empty
        fill_cells(band, 1, columns, 1, n, out + band.offset)
        return
    for done from 0 <= done < count by COLUMNS_AT_ONCE:
        some = min(<Py_ssize_t>COLUMNS_AT_ONCE, count - done)
        memset(cells, 0, band.places * some * band.length * sizeof(double))
        if band.length == 1:
            fill_cells(band, 1, columns + done, some, n, cells)
        elif some == 1:
            fill_cells(band, RUN, columns + done, 1, n, cells)
        elif some == 2:
            fill_cells(band, RUN, columns + done, 2, n, cells)
        elif some == 3:
            fill_cells(band, RUN, columns + done, 3, n, cells)
        else:
            fill_cells(band, RUN, columns + done, 4, n, cells)
        for place in range(band.places):
            for c in range(some):
                for a in range(band.length):
                    own, other = band.offset + place + a, columns[done + c].index
                    out[max(own, other) * side + min(own, other)] += (
                        cells[(place * some + c) * band.length + a])


cdef inline void add_tiles(Band left, int breadth, Band right, int height, const double* weight, Py_ssize_t n,
                           double* out, Py_ssize_t step, bint is_cell) noexcept nogil:
    cdef double factors[RUN]
    cdef double* tile
    cdef Py_ssize_t i
    cdef int c
    for i in range(n):
        tile = out + (left.first[i] * RUN * RUN if is_cell else right.first[i] * step + left.first[i])
        for c in range(height):
            factors[c] = weight[i] * right.values[i * right.step + c]
        for c in range(height):
            add_multiple(tile + c * step, factors[c], left.values + i * left.step, breadth)


cdef void add_band_by_band(Band left, Band right, const double* weight, Py_ssize_t n, double* cells,
                           double* out, Py_ssize_t side) noexcept nogil:
    """out[right, left] += their weighted products. `left` does not come after `right`."""
    cdef Py_ssize_t place, a, b
    out += right.offset * side + left.offset
    if right.length == 1:
        add_tiles(left, left.length, right, 1, weight, n, out, side, False)
    elif left.length == 1:
        add_tiles(left, 1, right, RUN, weight, n, out, side, False)
    elif left.first != right.first:
        add_tiles(left, RUN, right, RUN, weight, n, out, side, False)
    else:
        memset(cells, 0, left.places * RUN * RUN * sizeof(double))
        add_tiles(left, RUN, right, RUN, weight, n, cells, RUN, True)
        for place in range(left.places):
            for b in range(RUN):
                for a in range(RUN):
                    out[(place + b) * side + place + a] += cells[(place * RUN + b) * RUN + a]
