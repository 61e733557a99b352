# What lies between a family and the linear predictors: a part's log link, and an extra mass at zero.


cdef void apply_link(const Component* c, int a, double link) noexcept nogil:
    cdef double* values = c.values[a]
    cdef Py_ssize_t i, n = c.n
    for i from 0 <= i < n by WIDTH:
        store(values + i, exp(at_most(link * load(values + i), splat(40))))  # so that powers stay finite


cdef void chain_link(const Component* c, int a, double link) noexcept nogil:
    """Turns derivatives in exp(link * predictor), for a link of 1 or -1, into those in the predictor."""
    cdef double* slope = c.first + a * STRIDE
    cdef double* curve
    cdef const double* values = c.values[a]
    cdef lanes value
    cdef Py_ssize_t i, n = c.n
    cdef int b
    for b in range(PARTS if c.order >= EM_CURVATURE else 0):
        if not c.wanted[b] or b == GATE or b == ZERO:
            continue
        curve = c.second + pair(min(a, b), max(a, b))
        for i from 0 <= i < n by WIDTH:
            value = load(values + i)
            store(curve + i, value * (value * load(curve + i) + load(slope + i) if a == b
                                      else link * load(curve + i)))
    for i from 0 <= i < n by WIDTH:
        store(slope + i, link * load(values + i) * load(slope + i))


cdef inline lanes log_sum(lanes a, lanes b, lanes* share) noexcept nogil:
    """log(exp(a) + exp(b)), and the share of it that a gives."""
    cdef lanes gap = magnitude(a - b), one = splat(1)
    cdef lanes lesser = if_less(gap, splat(200), exp(-gap), splat(0))
    share[0] = if_less(a, b, lesser, one) / (1 + lesser)
    return at_least(a, b) + log1p(lesser)


cdef void add_zero_mass(const Component* c, const Problem* problem, Py_ssize_t start, double* chances,
                        double* own_shares) noexcept nogil:
    """The density f becomes p 1[y = 0] + (1 - p) f. Keeps p, and the share that f gives."""
    cdef bint is_continuous = families[problem.family].place == NULL
    cdef lanes zero = splat(0), absent = splat(-1e299)
    cdef lanes logit, normaliser = zero, chance = zero, own, exponent, indicator, width = zero
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        logit, indicator, exponent = part(c, ZERO, i), load(problem.mass + start + i), load(c.exponent + i)
        if i == 0 or varies(c, ZERO):
            normaliser = log_sum(logit, zero, &chance)
        if c.is_factored:
            exponent += log(load(c.factor + i))
            store(c.factor + i, splat(1))
        if problem.bounds != NULL:
            width = load(problem.bounds + problem.stride + start + i) - load(problem.bounds + start + i)
        if is_continuous:  # the family itself gives no exact zero
            exponent = if_less(zero, width, exponent, if_less(indicator, absent, exponent, absent))
        exponent = log_sum(exponent, logit + indicator, &own)
        store(c.exponent + i, exponent - normaliser)
        store(chances + i, chance)
        store(own_shares + i, own)


cdef void chain_zero_mass(const Component* c, const double* chances, const double* own_shares) noexcept nogil:
    """The derivatives of a mixture of two, as at the head of row_pass.pxi. An M-step knows the shares."""
    cdef lanes own, chance, missing, slope, mixed, zero = splat(0)
    cdef double* curve
    cdef Py_ssize_t i
    cdef int a, b
    cdef bint curved = c.order >= EM_CURVATURE
    for i from 0 <= i < c.n by WIDTH:
        own, chance = load(own_shares + i), load(chances + i)
        missing = own * (1 - own) if c.order == HESSIAN else zero
        for a in range(PARTS):
            if not c.wanted[a] or a == GATE or a == ZERO:
                continue
            slope = if_less(zero, own, load(c.first + a * STRIDE + i), zero)
            for b in range(a, PARTS if curved else 0):
                if c.wanted[b] and b != GATE and b != ZERO:
                    curve = c.second + pair(a, b) + i
                    mixed = own * load(curve) + missing * slope * load(c.first + b * STRIDE + i)
                    store(curve, if_less(zero, own, mixed, zero))
            if curved:
                store(c.second + pair(min(a, <int>ZERO), max(a, <int>ZERO)) + i, -missing * slope)
            store(c.first + a * STRIDE + i, own * slope)
        store(c.first + ZERO * STRIDE + i, (1 - own) - chance)
        store(c.second + pair(ZERO, ZERO) + i, missing - chance * (1 - chance))
