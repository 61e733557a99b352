"""The skew-t-normal mixture for known df: a compiled JAX value and gradient under SciPy's L-BFGS-B."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, logsumexp
from scipy import optimize, special

from benchmarks.peers.numpy_density import log_constant
from benchmarks.peers.numpy_em import Mixture, random_starts

jax.config.update("jax_enable_x64", True)


def compile_fit(y, X, H, k, df):
    """Compiles for these data, and returns ``fit(n_starts, seed)``, which has the NumPy EM's starts."""
    (n, p), width = X.shape, X.shape[1] + H.shape[1] + 1

    def mean_loss(params, y, Xt, Ht):
        coefficients = params[: k * width].reshape(k, width)
        log_proportions = jax.nn.log_softmax(jnp.append(params[k * width :], 0.0))
        log_sigma = 0.5 * coefficients[:, p:-1] @ Ht
        z = (y - coefficients[:, :p] @ Xt) * jnp.exp(-log_sigma)
        log_density = log_ndtr(coefficients[:, -1:] * z) - (df + 1) / 2 * jnp.log1p(z * z / df) - log_sigma
        return -logsumexp(log_density + log_proportions[:, None], axis=0).mean() - log_constant(df)

    data = [jnp.asarray(array) for array in (y, X.T, H.T)]
    compiled = jax.jit(jax.value_and_grad(mean_loss)).lower(np.zeros(k * width + k - 1), *data).compile()

    def loss_and_gradient(params):
        loss, gradient = compiled(params, *data)
        return float(loss), np.asarray(gradient)

    def run(start):
        params = np.append(start.coefficients, np.log(start.proportions[:-1] / start.proportions[-1]))
        found = optimize.minimize(loss_and_gradient, params, jac=True, method="L-BFGS-B")
        proportions = special.softmax(np.append(found.x[k * width :], 0.0))
        loglik = -n * found.fun if np.isfinite(found.fun) else -np.inf
        return Mixture(found.x[: k * width].reshape(k, width), proportions, loglik)

    def fit(n_starts=10, seed=0):
        return max(map(run, random_starts(y, X, H, k, n_starts, seed)), key=lambda end: end.loglik)

    return fit
