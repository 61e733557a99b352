import arviz


def leave_one_out(exported):
    """The expected log predictive density and the effective number of parameters, which ArviZ 1 renamed."""
    loo = arviz.loo(exported)
    return (loo.elpd_loo, loo.p_loo) if arviz.__version__.startswith("0.") else (loo.elpd, loo.p)
