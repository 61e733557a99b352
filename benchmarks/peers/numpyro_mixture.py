"""The mixture's posterior in NumPyro, written without estimix, under the priors of an ``ex.Prior``.

The prior must state all that the model uses, each as one number, except that ``mean`` and ``variance`` may be
vectors. Draws come back under estimix's names for a model fitted to arrays.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln, log_ndtr, logsumexp
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model

jax.config.update("jax_enable_x64", True)


def make_model(y, X, H, prior, *, family, k=1, G=None, df=None, shared_slopes=False):
    """Each matrix starts with its intercept. ``shared_slopes`` ties the location's other coefficients."""
    y, Xt, Ht = (jnp.asarray(array) for array in (y, X.T, H.T))

    def normal(name, mean, variance, *shape):
        return numpyro.sample(name, dist.Normal(mean, np.sqrt(variance)).expand(shape).to_event(len(shape)))

    def location():
        if not shared_slopes:
            return normal("location", prior.mean, prior.variance, k, len(Xt)) @ Xt
        slopes = normal("slopes", prior.mean, prior.variance, len(Xt) - 1)
        return normal("location", prior.mean, prior.variance, k, 1) + slopes @ Xt[1:]

    def log_variance():
        if prior.sigma2_shape is None:
            return normal("scale", prior.scale_mean, prior.scale_variance, k, len(Ht)) @ Ht
        variance = numpyro.sample("sigma2", dist.InverseGamma(prior.sigma2_shape, prior.sigma2_scale))
        return numpyro.deterministic("scale", jnp.log(variance).reshape(1, 1))

    def log_kernel(z):
        if family in ("normal", "skew-normal"):
            return -0.5 * (z * z + math.log(2 * math.pi))
        gamma = dist.Gamma(prior.df_shape, prior.df_rate).expand([k if df == "separate" else 1]).to_event(1)
        nu = numpyro.sample("df", gamma)[:, None]
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * jnp.log(nu * math.pi)
        return constant - (nu + 1) / 2 * jnp.log1p(z * z / nu)

    def log_proportions():
        if G is None:
            return jnp.log(numpyro.sample("proportion", dist.Dirichlet(jnp.full(k, prior.concentration))))[
                :, None
            ]
        between = prior.gate_variance * (np.eye(k - 1) + 1) / 2
        law = dist.MultivariateNormal(np.zeros(k - 1), between).expand([G.shape[1]]).to_event(1)
        return jax.nn.log_softmax(jnp.pad(G @ numpyro.sample("gate", law), [(0, 0), (1, 0)]).T, axis=0)

    def model():
        log_sigma = log_variance() / 2
        z = (y - location()) * jnp.exp(-log_sigma)
        values = log_kernel(z) - log_sigma
        if family.startswith("skew"):
            values += math.log(2) + log_ndtr(
                normal("skew", prior.skew_mean, prior.skew_variance, k)[:, None] * z
            )
        numpyro.factor("y", values.sum() if k == 1 else logsumexp(values + log_proportions(), axis=0).sum())

    return model


def compile_nuts(model, start, *, warmup, draws, acceptance=0.8):
    """Compiles NUTS with a dense mass matrix, and returns ``sample(seed, chains)``, which runs them in turn.

    ``start`` holds values for some sites. A whole chain is one compiled loop: NumPyro at its fastest.
    """
    info = initialize_model(jax.random.key(0), model, init_strategy=init_to_value(values=start))
    begin, step = hmc(info.potential_fn, algo="NUTS")

    @jax.jit
    def chain(key):
        state = begin(info.param_info, warmup, dense_mass=True, target_accept_prob=acceptance, rng_key=key)
        points = jax.lax.scan(lambda state, _: ((new := step(state)), new.z), state, length=warmup + draws)[1]
        return jax.vmap(info.postprocess_fn)(jax.tree.map(lambda values: values[warmup:], points))

    compiled = chain.lower(jax.random.key(0)).compile()

    def sample(seed, chains):
        runs = [compiled(key) for key in jax.random.split(jax.random.key(seed), chains)]
        return named({site: np.array([run[site] for run in runs]) for site in runs[0]})

    return sample


def named(sites):
    """From each site's chains x draws x ... to estimix's names."""
    labels = {
        "location": lambda j, a: f"location[{j}]:x{a}",
        "slopes": lambda a: f"location:x{a + 1}",
        "scale": lambda j, a: f"scale[{j}]:x{a}",
        "skew": lambda j: f"skew[{j}]",
        "df": lambda j: f"df[{j}]" if sites["df"].shape[2] > 1 else "df",
        "proportion": lambda j: f"proportion[{j}]",
        "gate": lambda a, j: f"gate[{j + 1}]:x{a}",
    }
    return {
        label(*at): sites[site][(..., *at)]
        for site, label in labels.items()
        if site in sites
        for at in np.ndindex(sites[site].shape[2:])
    }
