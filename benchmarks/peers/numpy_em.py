"""The skew-t-normal mixture by EM with Newton M-steps, in NumPy, for known df.

A component is a row of coefficients: location (p), log-variance (q), then skew. The designs need no
intercept. Arrays hold one row a component, so that every operation runs along contiguous memory.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from benchmarks.peers.numpy_density import LOG_ROOT_TWO_PI, log_constant

MAX_HALVINGS = 20


class Mixture(NamedTuple):
    coefficients: np.ndarray
    proportions: np.ndarray
    loglik: float = -np.inf


class Terms(NamedTuple):
    """What the E-step and the M-step share, so that no density is computed twice."""

    z: np.ndarray
    inverse_sigma: np.ndarray
    log_phi: np.ndarray
    log_density: np.ndarray


def random_starts(y, X, H, k, n_starts, seed):
    """Each component starts from least squares on a few random rows, with the pooled variance."""
    rng = np.random.default_rng(seed)
    n, p = X.shape
    pooled = np.linalg.solve(X.T @ X, X.T @ y)
    scale = np.linalg.solve(H.T @ H, np.ones(n) @ H) * np.log(np.var(y - X @ pooled))
    starts = []
    for _ in range(n_starts):
        subsets = rng.integers(n, size=(k, 3 * p))
        rows = [[*np.linalg.lstsq(X[few], y[few])[0], *scale, rng.normal(0, 0.3)] for few in subsets]
        starts.append(Mixture(np.array(rows), np.full(k, 1 / k)))
    return starts


def fit(y, X, H, k, df, n_starts=10, seed=0, tolerance=1e-8):
    """The best of several runs of EM."""
    em = EM(y, X, H, df)
    runs = [em.run(start, tolerance) for start in random_starts(y, X, H, k, n_starts, seed)]
    return max(runs, key=lambda run: run.loglik)


class EM:
    def __init__(self, y, X, H, df):
        self.y, self.df, self.constant = y, df, log_constant(df)
        self.Xt, self.Ht = np.ascontiguousarray(X.T), np.ascontiguousarray(H.T)
        self.location, self.scale = slice(X.shape[1]), slice(X.shape[1], -1)

    def run(self, start, tolerance, max_iterations=2000):
        """Iterates until the log-likelihood's relative gain is below the tolerance."""
        coefficients, proportions, previous = start
        with np.errstate(all="ignore"):
            terms = self.terms(coefficients)
            for _ in range(max_iterations):
                membership, loglik = self.e_step(terms, proportions)
                if not np.isfinite(loglik) or membership.sum(axis=1).min() < coefficients.shape[1]:
                    return Mixture(coefficients, proportions)  # a component has collapsed or emptied
                if loglik - previous < tolerance * abs(loglik):
                    break
                try:
                    coefficients, terms = self.m_step(coefficients, terms, membership)
                except np.linalg.LinAlgError:  # the derivatives overflowed on the way to a collapse
                    return Mixture(coefficients, proportions)
                proportions, previous = membership.mean(axis=1), loglik
        return Mixture(coefficients, proportions, loglik)

    def terms(self, coefficients):
        log_inverse_sigma = (-0.5 * coefficients[:, self.scale]) @ self.Ht
        inverse_sigma = np.exp(log_inverse_sigma)
        z = (self.y - coefficients[:, self.location] @ self.Xt) * inverse_sigma
        log_phi = special.log_ndtr(coefficients[:, -1:] * z)
        log_density = log_inverse_sigma + log_phi - (self.df + 1) / 2 * np.log1p(z * z / self.df)
        return Terms(z, inverse_sigma, log_phi, log_density)

    def e_step(self, terms, proportions):
        joint = terms.log_density + np.log(proportions)[:, None]
        top = joint.max(axis=0)
        joint = np.exp(joint - top)
        total = joint.sum(axis=0)
        return joint / total, (top + np.log(total)).sum() + self.y.size * self.constant

    def m_step(self, coefficients, terms, membership):
        """One Newton step for each component, halved until its weighted log-likelihood rises."""
        gradient, hessian = self.derivatives(coefficients, terms, membership)
        # Absolute eigenvalues keep the step uphill where the objective is not concave.
        values, vectors = np.linalg.eigh(hessian)
        along = np.einsum("kij,ki->kj", vectors, gradient) / np.maximum(np.abs(values), 1e-8)
        step = np.einsum("kij,kj->ki", vectors, along)
        before = np.vecdot(membership, terms.log_density)
        for _ in range(MAX_HALVINGS):
            trial = self.terms(coefficients + step)
            rose = np.vecdot(membership, trial.log_density) >= before - 1e-12 * np.abs(before)
            if rose.all():
                return coefficients + step, trial
            step[~rose] /= 2
        return coefficients, terms

    def derivatives(self, coefficients, terms, membership):
        """The gradient and the lower triangle of the Hessian of each weighted log-likelihood."""
        z, inverse_sigma, skew, df = terms.z, terms.inverse_sigma, coefficients[:, -1:], self.df
        square, u = z * z, skew * z
        mills = np.exp(-0.5 * u * u - LOG_ROOT_TWO_PI - terms.log_phi)
        inverse = 1 / (df + square)
        weight = (df + 1) * inverse * membership
        bend = -(u + mills) * mills * membership
        mills *= membership
        slope = skew * mills - weight * z
        z_z = skew**2 * bend - weight * (df - square) * inverse
        z_skew = mills + u * bend
        z_eta = 0.5 * (slope + z * z_z)

        Xt, Ht, location, scale = self.Xt, self.Ht, self.location, self.scale
        gradient = np.column_stack(
            [-(slope * inverse_sigma) @ Xt.T, -0.5 * ((membership + z * slope) @ Ht.T), np.vecdot(z, mills)]
        )
        hessian = np.zeros(gradient.shape + gradient.shape[1:])
        hessian[:, location, location] = ((z_z * inverse_sigma**2)[:, None] * Xt) @ Xt.T
        hessian[:, scale, location] = ((z_eta * inverse_sigma)[:, None] * Ht) @ Xt.T
        hessian[:, scale, scale] = 0.5 * (((z_eta * z)[:, None] * Ht) @ Ht.T)
        hessian[:, -1, location] = -((z_skew * inverse_sigma) @ Xt.T)
        hessian[:, -1, scale] = -0.5 * ((z_skew * z) @ Ht.T)
        hessian[:, -1, -1] = np.vecdot(square, bend)
        return gradient, hessian
