/* Branch-free exp, log and erfcx on lanes, each good to a few units in the last place. */
#pragma once
#include "lanes.h"
#include "polynomials.h"

#define EX_LN2_HIGH 0.693147180369123816490 /* 32 bits, so that whole multiples are exact */
#define EX_LN2_LOW 1.90821492927058770002e-10
#define EX_ROUNDER 6755399441055744.0 /* adding 1.5 * 2^52 leaves the nearest integer in the low bits */

/* Terms run as two chains, or four in a long polynomial, which cuts the latency. `terms` is even. */
EX_INLINE ex_lanes ex_chain(ex_lanes power, const double *c, int terms, int stride) {
    int last = (terms - 1) / stride * stride;
    ex_lanes sum = ex_splat(c[last]);
    for (int i = last - stride; i >= 0; i -= stride) sum = sum * power + c[i];
    return sum;
}

EX_INLINE ex_lanes ex_polynomial(ex_lanes x, const double *c, int terms) {
    ex_lanes square = x * x, fourth = square * square;
    if (terms < 16) return ex_chain(square, c + 1, terms - 1, 2) * x + ex_chain(square, c, terms, 2);
    ex_lanes low = ex_chain(fourth, c + 1, terms - 1, 4) * x + ex_chain(fourth, c, terms, 4);
    return (ex_chain(fourth, c + 3, terms - 3, 4) * x + ex_chain(fourth, c + 2, terms - 2, 4)) * square + low;
}

/* exp(x), which saturates outside [-700, 700], and exp(x) - 1 - x, which keeps its digits near zero. */
EX_INLINE ex_lanes ex_exp_and_excess(ex_lanes x, ex_lanes *excess) {
    ex_lanes held = ex_at_most(ex_at_least(x, ex_splat(-700.0)), ex_splat(700.0));
    ex_lanes shifted = held * 1.4426950408889634 + EX_ROUNDER, n = shifted - EX_ROUNDER;
    ex_lanes r = (held - n * EX_LN2_HIGH) - n * EX_LN2_LOW;
    ex_lanes power = ex_from_bits((ex_to_bits(shifted) + 1023) << 52);
    ex_lanes curved = r * r * ex_polynomial(r, EX_EXP, 10), result = (curved + r + 1.0) * power;
    *excess = ex_if_less(ex_abs(n), ex_splat(0.5), curved, (result - 1.0) - x);
    return result;
}

EX_INLINE ex_lanes ex_exp(ex_lanes x) {
    ex_lanes unused;
    return ex_exp_and_excess(x, &unused);
}

/* log(x) for a normal positive x; infinity gives NaN. Near 1 the caller's x - 1 is used, as it may be exact. */
EX_INLINE ex_lanes ex_log_given(ex_lanes x, ex_lanes x_minus_one) {
    const uint64_t one = UINT64_C(0x3ff0000000000000), root_half = UINT64_C(0x3fe6a09e667f3bcd);
    ex_bits biased = (ex_to_bits(x) + (one - root_half)) >> 52;
    ex_lanes exponent = ex_from_bits(biased | ex_to_bits(ex_splat(EX_ROUNDER))) - (EX_ROUNDER + 1023.0);
    ex_lanes mantissa = ex_from_bits(ex_to_bits(x) + one - (biased << 52));
    ex_lanes f = ex_if_less(ex_abs(exponent), ex_splat(0.5), x_minus_one, mantissa - 1.0);
    ex_lanes s = f / (f + 2.0), square = s * s;
    return s * (square * ex_polynomial(square, EX_LOG, 8) + 2.0) + (exponent * 0.6931471805599453 + (x - x));
}

EX_INLINE ex_lanes ex_log(ex_lanes x) { return ex_log_given(x, x - 1.0); }
EX_INLINE ex_lanes ex_log1p(ex_lanes u) { return ex_log_given(u + 1.0, u); }

/* exp(a^2) erfc(a) for a >= 0. */
EX_INLINE ex_lanes ex_erfcx(ex_lanes a) {
    ex_lanes t = 4.0 / (a + 4.0);
    return t * ex_polynomial(t * 2.0 - 1.0, EX_ERFCX, 24);
}

/* The second derivative of log1p(u) / u on [0, 1/8], where its closed form cancels. At -1/64 it has 11 digits. */
EX_INLINE ex_lanes ex_log_ratio_curvature(ex_lanes u) { return ex_polynomial(u, EX_LOG_RATIO, 10); }
