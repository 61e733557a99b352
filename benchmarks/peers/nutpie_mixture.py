"""The skew-t-normal mixture in PyMC, compiled by Numba and sampled by nutpie with a low-rank metric."""

import math

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf

from benchmarks.peers.numpyro_mixture import named


def compile_nutpie(y, X, H, prior, start, *, warmup, draws):
    """Returns ``sample(seed, chains)``, as ``numpyro_mixture.compile_nuts`` does."""
    k = len(start["skew"])

    def normal(name, mean, variance):
        return pm.Normal(name, mean, math.sqrt(variance), shape=start[name].shape, initval=start[name])

    with pm.Model() as model:
        location = normal("location", prior.mean, prior.variance) @ np.ascontiguousarray(X.T)
        log_sigma = 0.5 * normal("scale", prior.scale_mean, prior.scale_variance) @ np.ascontiguousarray(H.T)
        skew = normal("skew", prior.skew_mean, prior.skew_variance)[:, None]
        df = pm.Gamma("df", prior.df_shape, prior.df_rate, shape=1, initval=start["df"])[0]
        z = (y - location) * pt.exp(-log_sigma)
        values = normal_lcdf(0, 1, skew * z) - (df + 1) / 2 * pt.log1p(z * z / df) - log_sigma
        if k > 1:
            shares = pm.Dirichlet("proportion", np.full(k, prior.concentration), initval=start["proportion"])
            values = pt.logsumexp(values + pt.log(shares)[:, None], axis=0)
        constant = pt.gammaln((df + 1) / 2) - pt.gammaln(df / 2) - 0.5 * pt.log(df)
        pm.Potential("y", values.sum() + len(y) * constant)
    compiled = nutpie.compile_pymc_model(model, backend="numba", jitter_rvs=set())

    def sample(seed, chains):
        options = {"cores": 1, "progress_bar": False, "low_rank_modified_mass_matrix": True}
        trace = nutpie.sample(compiled, draws=draws, tune=warmup, chains=chains, seed=seed, **options)
        return named({site: values.to_numpy() for site, values in trace.posterior.items()})

    return sample
