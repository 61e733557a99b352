"""What follows from a fitted mixture or from posterior draws, in NumPy and SciPy, under estimix's names."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import interpolate, optimize, special, stats

from benchmarks.peers import numpy_density


def matrix(rows, prefix):
    """An intercept and a frame's columns that start with ``prefix``. A matrix is taken as given."""
    if isinstance(rows, np.ndarray):
        return rows
    return np.array([np.ones(len(rows)), *(rows[name] for name in rows if name.startswith(prefix))]).T


def odd_moment(order, df, skew):
    """By the trapezoid rule in log z. ``skew`` may be an array whose last axis has length 1."""
    z = np.exp(np.arange(-12, 24, 0.2))
    weights = 0.4 * z ** (order + 1) * np.exp(numpy_density.logpdf(z, df, 0, 0, 1))
    return special.erf(skew * z / np.sqrt(2)) @ weights


class Standard:
    """The standard skew-t-normal. Its log-tails are splines in asinh(z), good to about eight digits."""

    def __init__(self, df, skew):
        self.df, self.skew = df, skew

    @cached_property
    def table(self):
        edges, (nodes, weights) = np.linspace(-10, 10, 1001), special.roots_legendre(4)
        u = edges[:-1, None] + (nodes + 1) / 100
        panels = special.logsumexp(self.logpdf(np.sinh(u)), b=np.cosh(u) * weights / 100, axis=1)
        return (
            edges[1:-1],
            np.logaddexp.accumulate(panels)[:-1],
            np.logaddexp.accumulate(panels[::-1])[-2::-1],
        )

    @cached_property
    def below(self):
        return interpolate.CubicSpline(*self.table[:2])

    def logpdf(self, z):
        return numpy_density.logpdf(z, self.df, self.skew, 0, 1)

    def logcdf(self, z):
        return self.below(np.arcsinh(z))

    def logsf(self, z):
        return interpolate.CubicSpline(*self.table[::2])(np.arcsinh(z))

    def ppf(self, p):
        u, below, above = self.table
        return np.sinh(interpolate.CubicSpline(below - above, u)(special.logit(p)))


def draw(rng, df, skew, size):
    z = rng.standard_t(df, size)
    return np.where(rng.standard_normal(size) < skew * z, z, -z)


class Rows:
    """A fitted mixture on some rows. Arrays hold one row a component."""

    def __init__(self, fit, new, scale=None):
        self.X, self.H = matrix(new, "x"), matrix(new if scale is None else scale, "h")
        self.location, self.sigma = fit.location @ self.X.T, np.exp(fit.scale / 2 @ self.H.T)
        self.shares, self.df, self.skew = fit.proportions, fit.df[0], fit.skew

    @cached_property
    def laws(self):
        return [Standard(self.df, skew) for skew in self.skew]

    @cached_property
    def shifts(self):
        return odd_moment(1, self.df, self.skew[:, None])[:, None]

    def each(self, method, y):
        return np.array(
            [
                getattr(law, method)(z)
                for law, z in zip(self.laws, (y - self.location) / self.sigma, strict=True)
            ]
        )

    def means(self):
        return self.location + self.sigma * self.shifts

    def mean(self):
        return self.shares @ self.means()

    def var(self):
        means, within = self.means(), self.sigma**2 * (self.df / (self.df - 2) - self.shifts**2)
        return self.shares @ (within + (means - self.shares @ means) ** 2)

    def joint(self, y):
        return self.each("logpdf", y) + np.log(self.shares[:, None] / self.sigma)

    def logpdf(self, y):
        return np.logaddexp.reduce(self.joint(y))

    def membership(self, y):
        return special.softmax(self.joint(y), axis=0).T

    def cdf(self, y):
        return self.shares @ np.exp(self.each("logcdf", y))

    def sf(self, y):
        return self.shares @ np.exp(self.each("logsf", y))

    def quantile(self, p):
        """Newton's method, kept between the components' quantiles."""
        ends = self.location + self.sigma * [[law.ppf(p)] for law in self.laws]
        low, high, y = ends.min(axis=0), ends.max(axis=0), self.shares @ ends
        while np.abs(miss := self.cdf(y) - p).max() > 1e-9:
            low, high = np.where(miss < 0, y, low), np.where(miss < 0, high, y)
            y = y - miss / np.exp(self.logpdf(y))
            y = np.where((low <= y) & (y <= high), y, (low + high) / 2)
        return y

    def interval(self):
        return np.column_stack([self.quantile(0.025), self.quantile(0.975)])

    def confidence(self, covariance):
        """The mean and its limits by the delta method, for two components. The order is that of ``pack``."""
        means, gradient = self.means(), []
        for j, (skew, share) in enumerate(zip(self.skew, self.shares, strict=True)):
            slope = (odd_moment(1, self.df, skew + 1e-4) - odd_moment(1, self.df, skew - 1e-4)) / 2e-4
            spread = share * self.sigma[j]
            gradient += [share * self.X.T, self.shifts[j] / 2 * spread * self.H.T, slope * spread]
        gradient = np.vstack([*gradient, means[0] - means[1]])
        error = special.ndtri(0.975) * np.sqrt(np.einsum("ij,ij->j", covariance @ gradient, gradient))
        return (self.shares @ means)[:, None] + error[:, None] * [0, -1, 1]

    def simulate(self, rng):
        rows = np.arange(len(self.X))
        chosen = rng.choice(len(self.shares), len(rows), p=self.shares)
        z = draw(rng, self.df, self.skew[chosen], len(rows))
        return self.location[chosen, rows] + self.sigma[chosen, rows] * z


def pack(fit):
    """The names of a two-component fit's free parameters: each component's in turn, then a proportion."""
    blocks = [f"{block}[{j}]" for j in range(2) for block in ("location", "scale", "skew")]
    return [name for block in blocks for name in fit.names if name.startswith(block)] + ["proportion[0]"]


def mixture_loss(theta, y, X, H, df):
    """Minus the log-likelihood of two components, and its gradient. The order is that of ``pack``."""
    p, share, joint, scores = X.shape[1], np.clip(theta[-1], 1e-9, 1 - 1e-9), [], []
    for row, weight in zip(theta[:-1].reshape(2, -1), (share, 1 - share), strict=True):
        law = df, row[-1], X @ row[:p], np.exp(H @ row[p:-1] / 2)
        joint.append(np.log(weight) + numpy_density.logpdf(y, *law))
        scores.append(numpy_density.score(y, *law).T[1:] * np.array([y**0, y**0, law[-1] / 2]))
    total = np.logaddexp(*joint)
    member = np.exp(joint - total)
    parts = [[(m * s[1]) @ X, (m * s[2]) @ H, m @ s[0]] for m, s in zip(member, scores, strict=True)]
    return -total.sum(), -np.hstack([*parts[0], *parts[1], member.sum(axis=1) @ [1 / share, 1 / (share - 1)]])


def profile_interval(loss, estimates, covariance, j):
    """Brent's method on each side, over BFGS with parameter j held. ``loss`` also gives its gradient."""
    estimates, covariance, free = (
        np.asarray(estimates),
        np.asarray(covariance),
        np.arange(len(estimates)) != j,
    )
    floor, error = loss(estimates)[0], np.sqrt(covariance[j, j])
    root = np.linalg.cholesky(np.linalg.inv(np.linalg.inv(covariance)[free][:, free]))
    axes = np.eye(len(free))[:, free] @ root

    def excess(shift):
        def held(u):
            value, gradient = loss(estimates + covariance[j] * shift / error + axes @ u)
            return value, gradient @ axes

        return 2 * (optimize.minimize(held, np.zeros(len(root)), jac=True, tol=1e-4).fun - floor) - 3.841459

    return [estimates[j] + error * optimize.brentq(excess, 0, end, xtol=1e-6) for end in (-6, 6)]


class Draws:
    """A posterior's draws on some rows. Arrays are components x draws x rows."""

    def __init__(self, posterior):
        def block(prefix):
            return np.array([values.ravel() for name, values in draws.items() if name.startswith(prefix)]).T

        draws, self.k = posterior.draws, getattr(posterior, "k", 0)
        if self.k:
            self.location, self.scale = (
                np.array([block(f"{part}[{j}]") for j in range(self.k)]) for part in ("location", "scale")
            )
            self.skew, self.shares = block("skew").T[..., None], block("proportion").T[..., None]
            self.df = posterior.df[0]
        else:
            self.beta, self.sigma = block("")[:, :-1], np.sqrt(block("sigma2"))

    def laws(self, new, scale, every):
        H = matrix(new if scale is None else scale, "h")
        return self.location[:, ::every] @ matrix(new, "x").T, np.exp(self.scale[:, ::every] / 2 @ H.T)

    def means(self, new, scale=None, every=1):
        if not self.k:
            return self.beta[::every] @ matrix(new, "x").T
        (location, sigma), shift = self.laws(new, scale, every), odd_moment(1, self.df, self.skew[:, ::every])
        return (self.shares[:, ::every] * (location + sigma * shift[..., None])).sum(axis=0)

    def mean(self, new, scale=None):
        return self.means(new, scale).mean(axis=0) if self.k else matrix(new, "x") @ self.beta.mean(axis=0)

    def simulate(self, rng, new, scale=None, every=1):
        if not self.k:
            return rng.normal(self.means(new, every=every), self.sigma[::every])
        location, sigma = self.laws(new, scale, every)
        first = rng.random(sigma.shape[1:]) < self.shares[0, ::every]
        z = draw(rng, self.df, np.where(first, *self.skew[:, ::every]), first.shape)
        return np.where(first, *location) + np.where(first, *sigma) * z

    def limits(self, values):
        return np.column_stack([values.mean(axis=0), *np.quantile(values, [0.025, 0.975], axis=0)])

    def joint(self, y, new, scale=None, every=1):
        if not self.k:
            z = (y - self.means(new, every=every)) / self.sigma[::every]
            return [-0.5 * z * z - np.log(self.sigma[::every] * np.sqrt(2 * np.pi))]
        density = numpy_density.logpdf(y, self.df, self.skew[:, ::every], *self.laws(new, scale, every))
        return density + np.log(self.shares[:, ::every])

    def log_likelihood(self, *rows, **options):
        joint = self.joint(*rows, **options)
        return np.logaddexp(*joint) if self.k else joint[0]

    def cdf(self, y, new, scale):
        location, sigma = self.laws(new, scale, 1)
        each = zip(self.skew.flat, ((y - location) / sigma).reshape(-1, len(y)), strict=True)
        below = np.exp([Standard(self.df, skew).logcdf(z) for skew, z in each]).reshape(sigma.shape)
        return (self.shares * below).sum(axis=0).mean(axis=0)

    def membership(self, *rows, **options):
        return pd.DataFrame(special.softmax(self.joint(*rows, **options), axis=0).mean(axis=1).T)


class Spline:
    """A least-squares fit of 20 cubic B-splines."""

    def __init__(self, x, y):
        self.knots = np.pad(np.linspace(x.min(), x.max(), 18), 3, mode="edge")
        basis = self.basis(x)
        inverse = np.linalg.pinv((basis.T @ basis).toarray())
        self.coefficients = inverse @ (basis.T @ y)
        self.covariance = inverse * np.var(y - basis @ self.coefficients)

    def basis(self, x):
        return interpolate.BSpline.design_matrix(x, self.knots, 3, extrapolate=True)

    def band(self, x):
        basis = self.basis(x)
        fit, se = basis @ self.coefficients, np.sqrt(basis.multiply(basis @ self.covariance).sum(axis=1))
        return pd.DataFrame({"estimate": fit, "se": se, "lower": fit - 1.96 * se, "upper": fit + 1.96 * se})

    def band_of_draws(self, x, count):
        draws = np.random.default_rng(0).multivariate_normal(self.coefficients, self.covariance, count)
        values = self.basis(x) @ draws.T
        return values.mean(axis=1), values.std(axis=1), np.quantile(values, [0.025, 0.975], axis=1)

    def test(self):
        steps = np.diff(np.eye(20), axis=0)
        wald = (
            steps
            @ self.coefficients
            @ np.linalg.pinv(steps @ self.covariance @ steps.T)
            @ steps
            @ self.coefficients
        )
        return pd.DataFrame({"df": [19], "Wald": wald, "p": stats.chi2.sf(wald, 19)})
