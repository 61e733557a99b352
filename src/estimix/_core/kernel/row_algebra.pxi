# Dense algebra on columns of a block. Column lengths are padded to whole registers.

from libc.math cimport sqrt

# A column of a block, and the parameter that it belongs to.
ctypedef struct Column:
    const double* values
    Py_ssize_t index


cdef inline Py_ssize_t round_up(Py_ssize_t rows) noexcept nogil:
    return (rows + ROW_MULTIPLE - 1) // ROW_MULTIPLE * ROW_MULTIPLE


cdef inline void fill(double* out, double value, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < n by WIDTH:
        store(out + i, splat(value))


cdef inline void multiply(const double* a, const double* b, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i from 0 <= i < n by WIDTH:
        store(out + i, load(a + i) * load(b + i))


cdef void combine(const double* columns, Py_ssize_t stride, const double* coefficients, Py_ssize_t size,
                  Py_ssize_t n, double* out) noexcept nogil:
    """out = columns @ coefficients. `out` may be one of the columns."""
    cdef lanes sums[4]
    cdef lanes coefficient
    cdef Py_ssize_t i = 0, a, c
    while i + 4 * WIDTH <= n:
        for a in range(4):
            sums[a] = splat(0)
        for c in range(size):
            coefficient = splat(coefficients[c])
            for a in range(4):
                sums[a] += coefficient * load(columns + c * stride + i + a * WIDTH)
        for a in range(4):
            store(out + i + a * WIDTH, sums[a])
        i += 4 * WIDTH
    while i < n:
        sums[0] = splat(0)
        for c in range(size):
            sums[0] += coefficients[c] * load(columns + c * stride + i)
        store(out + i, sums[0])
        i += WIDTH


cdef inline void add_tile(const Column* left, int height, const Column* right, int breadth, Py_ssize_t n,
                          double* out, Py_ssize_t out_stride) noexcept nogil:
    """Called with constant sizes, so that every sum stays in a register."""
    cdef lanes sums[3][4]
    cdef lanes more[3][4]
    cdef lanes x, ahead
    cdef Py_ssize_t i = 0
    cdef int a, b
    for a in range(height):
        for b in range(breadth):
            sums[a][b] = more[a][b] = splat(0)
    # A small tile keeps a second set of sums, since each addition must wait for the one before.
    while height * breadth <= 6 and i + 2 * WIDTH <= n:
        for b in range(breadth):
            x, ahead = load(right[b].values + i), load(right[b].values + i + WIDTH)
            for a in range(height):
                sums[a][b] += load(left[a].values + i) * x
                more[a][b] += load(left[a].values + i + WIDTH) * ahead
        i += 2 * WIDTH
    while i < n:
        for b in range(breadth):
            x = load(right[b].values + i)
            for a in range(height):
                sums[a][b] += load(left[a].values + i) * x
        i += WIDTH
    for a in range(height):
        for b in range(breadth):
            out[right[b].index * out_stride + left[a].index] += total(
                sums[a][b] + more[a][b] if height * breadth <= 6 else sums[a][b])


cdef inline void add_strip(const Column* left, int height, const Column* right, Py_ssize_t count,
                           Py_ssize_t n, double* out, Py_ssize_t out_stride) noexcept nogil:
    while count >= 4:
        add_tile(left, height, right, 4, n, out, out_stride)
        right += 4
        count -= 4
    if count == 3:
        add_tile(left, height, right, 3, n, out, out_stride)
    elif count == 2:
        add_tile(left, height, right, 2, n, out, out_stride)
    elif count == 1:
        add_tile(left, height, right, 1, n, out, out_stride)


cdef void add_products(const Column* left, Py_ssize_t left_count, const Column* right, Py_ssize_t right_count,
                       bint triangular, Py_ssize_t n, double* out, Py_ssize_t out_stride) noexcept nogil:
    """out[right.index, left.index] += right . left. `triangular` may skip pairs above the diagonal."""
    cdef Py_ssize_t a, skip
    for a in range(0, left_count, 3):
        skip = a if triangular else 0
        if left_count - a >= 3:
            add_strip(left + a, 3, right + skip, right_count - skip, n, out, out_stride)
        elif left_count - a == 2:
            add_strip(left + a, 2, right + skip, right_count - skip, n, out, out_stride)
        else:
            add_strip(left + a, 1, right + skip, right_count - skip, n, out, out_stride)


cdef void cross_products(const double* columns, Py_ssize_t stride, Py_ssize_t size, const double* weights,
                         Py_ssize_t rows, double* scratch, double* out) noexcept nogil:
    """Adds a block's A'WA to the lower triangle of `out`. `scratch` holds size * (BLOCK + 4) doubles."""
    cdef Column* left = <Column*>(scratch + size * BLOCK)
    cdef Column* right = left + size
    cdef Py_ssize_t c, n = round_up(rows)
    for c in range(size):
        left[c] = right[c] = Column(columns + c * stride, c)
        if weights != NULL:
            multiply(left[c].values, weights, n, scratch + c * BLOCK)
            right[c].values = scratch + c * BLOCK
    add_products(left, size, right, size, True, n, out, size)


cdef double weighted_sum(const double* values, const double* weights, Py_ssize_t n) noexcept nogil:
    cdef lanes result = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < n by WIDTH:
        result += load(values + i) if weights == NULL else load(values + i) * load(weights + i)
    return total(result)


cdef bint cholesky(double* matrix, Py_ssize_t size) noexcept nogil:
    """Replaces a lower triangle by its factor L. False unless positive definite beyond rounding.

    LAPACK's call overhead and locks would outweigh the work at these sizes.
    """
    cdef Py_ssize_t i, j, c, whole
    cdef double* row
    cdef double* pivot_row
    cdef double entry, inverse = 0
    cdef lanes partial
    for j in range(size):
        pivot_row = matrix + j * size
        whole = j - j % WIDTH
        for i in range(j, size):
            row = matrix + i * size
            partial = splat(0)
            for c from 0 <= c < whole by WIDTH:
                partial += load(row + c) * load(pivot_row + c)
            entry = row[j] - total(partial)
            for c in range(whole, j):
                entry -= row[c] * pivot_row[c]
            if i > j:
                row[j] = entry * inverse
            elif entry > 1e-14 * row[j] and 0 < entry < INFINITY:
                row[j] = sqrt(entry)
                inverse = 1 / row[j]
            else:
                return False
    return True
