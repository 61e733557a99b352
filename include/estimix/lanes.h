/* ex_lanes: as many doubles as one register holds at the CPU level being compiled. + - * / work on it. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#if !defined(__GNUC__) /* no vector types: one double at a time */
#define EX_WIDTH 1
#define EX_INLINE static __forceinline
typedef double ex_lanes;
typedef uint64_t ex_bits;
#else
#if defined(__AVX512F__)
#define EX_WIDTH 8
#define EX_X86(op) _mm512_##op##_pd
#elif defined(__AVX2__)
#define EX_WIDTH 4
#define EX_X86(op) _mm256_##op##_pd
#else
#define EX_WIDTH 2
#endif
#define EX_INLINE static inline __attribute__((always_inline))
typedef double ex_lanes __attribute__((vector_size(8 * EX_WIDTH)));
typedef double ex_unaligned __attribute__((vector_size(8 * EX_WIDTH), aligned(8)));
typedef uint64_t ex_bits __attribute__((vector_size(8 * EX_WIDTH)));
#endif
#ifdef EX_X86
#include <immintrin.h>
#endif

EX_INLINE ex_bits ex_to_bits(ex_lanes x) { ex_bits b; memcpy(&b, &x, sizeof b); return b; }
EX_INLINE ex_lanes ex_from_bits(ex_bits b) { ex_lanes x; memcpy(&x, &b, sizeof x); return x; }
EX_INLINE ex_lanes ex_splat(double x) { ex_lanes zero = {0}; return x - zero; }
EX_INLINE ex_lanes ex_abs(ex_lanes x) { return ex_from_bits(ex_to_bits(x) & (UINT64_MAX >> 1)); }

#if EX_WIDTH == 1
EX_INLINE ex_lanes ex_load(const double *p) { return *p; }
EX_INLINE void ex_store(double *p, ex_lanes x) { *p = x; }
EX_INLINE double ex_first(ex_lanes x) { return x; }
#else
EX_INLINE ex_lanes ex_load(const double *p) { return *(const ex_unaligned *)p; }
EX_INLINE void ex_store(double *p, ex_lanes x) { *(ex_unaligned *)p = x; }
EX_INLINE double ex_first(ex_lanes x) { return x[0]; }
#endif

/* a < b ? yes : no, lane by lane; whether a < b in any lane; the sum of the lanes. */
#if EX_WIDTH == 8
EX_INLINE ex_lanes ex_if_less(ex_lanes a, ex_lanes b, ex_lanes yes, ex_lanes no) {
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_LT_OQ), no, yes);
}
EX_INLINE int ex_any_less(ex_lanes a, ex_lanes b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
EX_INLINE double ex_sum(ex_lanes x) { return _mm512_reduce_add_pd(x); }
#elif EX_WIDTH == 4
EX_INLINE ex_lanes ex_if_less(ex_lanes a, ex_lanes b, ex_lanes yes, ex_lanes no) {
    return _mm256_blendv_pd(no, yes, (ex_lanes)(a < b));
}
EX_INLINE int ex_any_less(ex_lanes a, ex_lanes b) { return _mm256_movemask_pd((ex_lanes)(a < b)); }
EX_INLINE double ex_sum(ex_lanes x) { return (x[0] + x[2]) + (x[1] + x[3]); }
#elif EX_WIDTH == 2
EX_INLINE ex_lanes ex_if_less(ex_lanes a, ex_lanes b, ex_lanes yes, ex_lanes no) {
    ex_bits mask = (ex_bits)(a < b);
    return ex_from_bits((ex_to_bits(yes) & mask) | (ex_to_bits(no) & ~mask));
}
EX_INLINE int ex_any_less(ex_lanes a, ex_lanes b) { return (a[0] < b[0]) | (a[1] < b[1]); }
EX_INLINE double ex_sum(ex_lanes x) { return x[0] + x[1]; }
#else
EX_INLINE ex_lanes ex_if_less(ex_lanes a, ex_lanes b, ex_lanes yes, ex_lanes no) { return a < b ? yes : no; }
EX_INLINE int ex_any_less(ex_lanes a, ex_lanes b) { return a < b; }
EX_INLINE double ex_sum(ex_lanes x) { return x; }
#endif

/* x where test > 0, and 0 elsewhere. A mask is cheaper than a blend. */
#if EX_WIDTH == 2 || EX_WIDTH == 4
EX_INLINE ex_lanes ex_if_positive(ex_lanes test, ex_lanes x) { return ex_from_bits(ex_to_bits(x) & (ex_bits)(test > 0)); }
#else
EX_INLINE ex_lanes ex_if_positive(ex_lanes test, ex_lanes x) { return ex_if_less(ex_splat(0), test, x, ex_splat(0)); }
#endif

#ifdef EX_X86
EX_INLINE ex_lanes ex_sqrt(ex_lanes x) { return EX_X86(sqrt)(x); }
#elif EX_WIDTH == 2
EX_INLINE ex_lanes ex_sqrt(ex_lanes x) { return (ex_lanes){sqrt(x[0]), sqrt(x[1])}; }
#else
EX_INLINE ex_lanes ex_sqrt(ex_lanes x) { return sqrt(x); }
#endif

/* A NaN in x comes through; one in the bound does not. */
#ifdef EX_X86
EX_INLINE ex_lanes ex_at_least(ex_lanes x, ex_lanes bound) { return EX_X86(max)(bound, x); }
EX_INLINE ex_lanes ex_at_most(ex_lanes x, ex_lanes bound) { return EX_X86(min)(bound, x); }
#else
EX_INLINE ex_lanes ex_at_least(ex_lanes x, ex_lanes bound) { return ex_if_less(x, bound, bound, x); }
EX_INLINE ex_lanes ex_at_most(ex_lanes x, ex_lanes bound) { return ex_if_less(bound, x, bound, x); }
#endif

/* out[0:4] += factor * values[0:4], as one operation at any width. Compilers do not find this themselves. */
EX_INLINE void ex_add_four(double *out, double factor, const double *values) {
#if EX_WIDTH == 1
    for (int at = 0; at < 4; at++) out[at] += factor * values[at];
#else
    typedef double four __attribute__((vector_size(32), aligned(8)));
    *(four *)out += factor * *(const four *)values;
#endif
}
