/* Compares the functions of include/estimix with the C library's. Exits with 1 if one is off. */
#include <math.h>
#include <stdio.h>

#ifdef ONE_LANE /* what the headers see under a compiler without vector types, such as MSVC */
#include <stdint.h>
#include <string.h>
#undef __GNUC__
#define __forceinline inline
#endif
#include "estimix/elementary.h"

#define POINTS 8000
#define TOLERANCE 2e-15

static long double erfcx_reference(long double a) { return expl(a * a) * erfcl(a); }

static int is_off(const char *name, ex_lanes (*ours)(ex_lanes), long double (*theirs)(long double),
                  double low, double high) {
    double x[POINTS], y[POINTS], worst = 0;
    for (int i = 0; i < POINTS; i++) x[i] = low + (high - low) * (i + 0.5) / POINTS;
    for (int i = 0; i < POINTS; i += EX_WIDTH) ex_store(y + i, ours(ex_load(x + i)));
    for (int i = 0; i < POINTS; i++) {
        double error = fabsl(y[i] / theirs(x[i]) - 1);
        if (isnan(error) || error > worst) worst = error;
    }
    printf("%s on [%g, %g] with %d lanes: relative error %.1e\n", name, low, high, EX_WIDTH, worst);
    return !(worst < TOLERANCE);
}

int main(void) {
    return is_off("exp", ex_exp, expl, -700, 700) | is_off("log", ex_log, logl, 0, 10) |
           is_off("log", ex_log, logl, 10, 1e300) | is_off("log1p", ex_log1p, log1pl, 0, 1e-6) |
           is_off("erfcx", ex_erfcx, erfcx_reference, 0, 25);
}
