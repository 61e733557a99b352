# Cython is told that `lanes` is a double, so it passes arithmetic through to the C compiler's vector type.

cdef extern from "estimix/elementary.h" nogil:
    ctypedef double lanes "ex_lanes"
    enum:
        WIDTH "EX_WIDTH"
    lanes splat "ex_splat"(double x)
    lanes load "ex_load"(const double* address)
    void store "ex_store"(double* address, lanes x)
    void add_four "ex_add_four"(double* out, double factor, const double* values)
    double first "ex_first"(lanes x)
    double total "ex_sum"(lanes x)
    lanes magnitude "ex_abs"(lanes x)
    lanes if_less "ex_if_less"(lanes a, lanes b, lanes yes, lanes no)
    lanes if_positive "ex_if_positive"(lanes test, lanes x)
    bint any_less "ex_any_less"(lanes a, lanes b)
    lanes at_least "ex_at_least"(lanes x, lanes bound)
    lanes at_most "ex_at_most"(lanes x, lanes bound)
    lanes exp "ex_exp"(lanes x)
    lanes exp_and_excess "ex_exp_and_excess"(lanes x, lanes* excess)
    lanes root "ex_sqrt"(lanes x)
    lanes polynomial "ex_polynomial"(lanes x, const double* coefficients, int terms)
    lanes log "ex_log"(lanes x)
    lanes log_given "ex_log_given"(lanes x, lanes x_minus_one)
    lanes log1p "ex_log1p"(lanes x)
    lanes erfcx "ex_erfcx"(lanes x)
    lanes log_ratio_curvature "ex_log_ratio_curvature"(lanes u)
