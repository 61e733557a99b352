# The error of Stirling's formula, E(t) = lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2 for x = 1 / t.
# Densities written with it keep their digits at any x, and are smooth through t = 0.

ctypedef struct Stirling:
    lanes value
    lanes slope  # in t
    lanes curve

cdef enum:
    STIRLING_TERMS = 8  # they hold to rounding from x = STIRLING_SHIFT on
    STIRLING_SHIFT = 8

cdef double[STIRLING_TERMS] STIRLING = [
    1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156, -3617.0 / 122400]
cdef double[STIRLING_TERMS] STIRLING_SLOPE = [STIRLING[term] * (2 * term + 1) for term in range(8)]
cdef double[STIRLING_TERMS] STIRLING_CURVE = [STIRLING_SLOPE[term] * 2 * term for term in range(1, 8)] + [0]


cdef inline Stirling stirling(lanes t, bint derivatives) noexcept nogil:
    """A small x is raised by the recurrence of the gamma function, through P = x (x + 1) ... (x + 7)."""
    cdef lanes one = splat(1), switch = splat(1.0 / STIRLING_SHIFT), shifted = 1 + STIRLING_SHIFT * t
    cdef lanes u = if_less(switch, t, t / shifted, t), s = u * u
    cdef lanes x, product = one, rate = splat(0), bend = splat(0), term, stretch, in_x, in_x_twice, power
    cdef Stirling out
    cdef int step
    out.value = u * polynomial(s, STIRLING, STIRLING_TERMS)
    out.slope = polynomial(s, STIRLING_SLOPE, STIRLING_TERMS)
    out.curve = u * polynomial(s, STIRLING_CURVE, STIRLING_TERMS)
    if not any_less(switch, t):
        return out
    x = one / at_least(t, switch)
    for step in range(STIRLING_SHIFT):
        term = x + <double>step
        bend = bend * term + 2 * rate
        rate = rate * term + product
        product *= term
    stretch, power = log(shifted), (s * s) * (s * s)
    out.value = if_less(switch, t, out.value + (x - 0.5) * stretch - log(power * product) - 8, out.value)
    if derivatives:
        product = one / product
        rate *= product
        in_x = stretch - s * out.slope + 0.5 * (t - u) - rate
        in_x_twice = (s * u * (u * out.curve + 2 * out.slope) + (u - t) + 0.5 * (s - t * t)
                      - (bend * product - rate * rate))
        out.slope = if_less(switch, t, -x * x * in_x, out.slope)
        out.curve = if_less(switch, t, x * x * x * (x * in_x_twice + 2 * in_x), out.curve)
    return out
