# Every family's kernel, under the name that its Python class gives as `kernel`.

include "stirling.pxi"

include "skew_t_normal.pxi"
register("skew-t-normal", skew_t_normal_density, skew_t_normal_derivatives)

include "box_cox_t.pxi"
register("box-cox-t", box_cox_t_density, box_cox_t_derivatives, NULL, box_cox_t_within)

include "gamma.pxi"
register("gamma", gamma_density, gamma_derivatives)

include "weibull.pxi"
register("weibull", weibull_density, weibull_derivatives)

include "poisson.pxi"
register("poisson", poisson_density, poisson_derivatives, place_counts)

include "negative_binomial.pxi"
register("negative-binomial", negative_binomial_density, negative_binomial_derivatives, place_counts)

include "binomial.pxi"
register("binomial", binomial_density, binomial_derivatives, place_successes)
