"""Whole jobs as a user of statsmodels, linearmodels, SciPy or matplotlib would write them."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from linearmodels.iv import IVGMM, IVLIML
from matplotlib.figure import Figure
from scipy import optimize, special, stats
from sklearn.utils import check_array
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tsa.stattools import acovf, levinson_durbin

from benchmarks.peers import numpy_density, numpy_em
from benchmarks.peers.numpy_fitted import Rows


def ols(formula, data):
    return sm.OLS.from_formula(formula, data) if isinstance(formula, str) else sm.OLS(formula, data)


def iv(formula, data, instruments=None, weight_type="robust", **config):
    """Two-step GMM. On arrays, the last column is the endogenous one, with two instruments."""
    options = {"weight_type": weight_type, "center": True, **config}
    if isinstance(formula, str):
        return IVGMM.from_formula(formula, data, **options).fit()
    return IVGMM(formula, data[:, :-1], data[:, -1], instruments[:, -2:], **options).fit()


def liml(y, X, Z):
    return IVLIML(y, X[:, :-1], X[:, -1], Z[:, -2:]).fit()


def limits(result, new, observation):
    prediction = result.get_prediction(new)
    return np.column_stack([prediction.predicted_mean, prediction.conf_int(obs=observation)])


def least_squares(y, X):
    return np.linalg.lstsq(X, y)[0]


def linear_two_step(y, X, Z):
    basis = np.linalg.qr(Z).Q
    moments, slopes = y @ basis, basis.T @ X
    scores = basis.T * (y - X @ least_squares(moments, slopes))
    whitener = np.linalg.inv(np.linalg.cholesky(np.cov(scores)))
    return least_squares(whitener @ moments, whitener @ slopes)


def with_differences(loss):
    """A function that gives the loss and its gradient by central differences."""
    return lambda b: (loss(b), np.array([loss(b + h) - loss(b - h) for h in 1e-5 * np.eye(len(b))]) / 2e-5)


def checked_with_intercept(features):
    return np.vstack([np.ones(len(features)), check_array(features).T]).T


def bootstrap(estimate, replications, rng, *arrays):
    resamples = (rng.integers(len(arrays[0]), size=len(arrays[0])) for _ in range(replications))
    return np.array([estimate(*(array[rows] for array in arrays)) for rows in resamples])


def location_and_scale(y, X, H):
    """Normal regression with a log-linear variance, by Fisher scoring."""
    gamma, step = np.zeros(H.shape[1]), np.inf
    while np.abs(step).max() > 1e-8:
        weights = np.exp(-H @ gamma)
        beta = np.linalg.solve((X.T * weights) @ X, (y * weights) @ X)
        step = np.linalg.solve(H.T @ H, ((y - X @ beta) ** 2 * weights - 1) @ H)
        gamma += step / max(1, np.abs(step).max())
    return np.concatenate([beta, gamma])


def em_from(fit, y, X, H):
    start = numpy_em.Mixture(np.column_stack([fit.location, fit.scale, fit.skew]), fit.proportions)
    return numpy_em.EM(y, X, H, fit.df[0]).run(start, 1e-8).loglik


def components_test(fit, y, X, H, replications, n_starts, rng):
    responses = [y, *(Rows(fit, X, H).simulate(rng) for _ in range(replications))]
    return [[numpy_em.fit(each, X, H, k, fit.df[0], n_starts).loglik for k in (2, 3)] for each in responses]


def generic_likelihood(loglik, data, start):
    class Model(GenericLikelihoodModel):
        def loglikeobs(self, params):
            return loglik(params, data)

    fit = Model(*data).fit(start, method="bfgs", gtol=1e-7, disp=False)
    return fit.params, fit.bse


def two_step(moments, data, start):
    def mean(b, root):
        return moments(b, data).mean(axis=0) @ root

    def root_at(b):
        return np.linalg.cholesky(np.linalg.inv(np.cov(moments(b, data).T, bias=True)))

    first = optimize.least_squares(mean, start, args=[np.eye(moments(start, data).shape[1])], gtol=1e-12).x
    second = optimize.least_squares(mean, first, args=[root_at(first)], gtol=1e-12).x
    slope = optimize.approx_fprime(second, mean, 1e-8, root_at(second))
    return second, np.sqrt(np.linalg.inv(slope.T @ slope).diagonal() / len(data[0]))


def fit_distribution(x):
    """BFGS from as many shapes as estimix tries."""

    def loss(theta):
        law = np.exp(theta[0]), *theta[1:3], np.exp(theta[3])
        gradient = numpy_density.score(x, *law).mean(axis=0) * [law[0], 1, 1, law[3]]
        return -numpy_density.logpdf(x, *law).mean(), -gradient

    starts = [[log_df, skew, np.median(x), 0] for log_df in (0.7, 3) for skew in (-4, -0.7, 0, 0.7, 4)]
    theta = min((optimize.minimize(loss, s, jac=True, tol=1e-7) for s in starts), key=lambda run: run.fun).x
    return np.exp(theta[0]), *theta[1:3], np.exp(theta[3])


def random_walk(log_density, start, steps, rng):
    """Metropolis, with a proposal that is learnt anew after each of the first five tenths of the run."""
    out, root = np.empty((steps, len(start))), np.eye(len(start)) / 100
    point, height = start, log_density(start)
    for tenth, block in enumerate(np.array_split(out, 10)):
        moves, bars = rng.standard_normal(block.shape) @ root.T, -rng.standard_exponential(len(block))
        for row, move, bar in zip(block, moves, bars, strict=True):
            if (new := log_density(trial := point + move)) - height > bar:
                point, height = trial, new
            row[:] = point
        if tenth < 5:
            root = np.linalg.cholesky(np.cov(block.T) * 5.7 / len(start) + 1e-10 * np.eye(len(start)))
    return out


def marginal_likelihood(y, X, variance, shape, scale):
    """The coefficients are integrated exactly, and log sigma^2 on a grid."""
    (values, vectors), n, rss = np.linalg.eigh(X.T @ X), len(y), y @ y
    along = (y @ X @ vectors) ** 2
    logs = np.log((rss - (along / values).sum()) / (n - len(values))) + np.linspace(-20, 20, 401) / np.sqrt(n)
    s = np.exp(logs)[:, None]
    fit = (rss - (along / (values + s / variance)).sum(axis=1)) / s[:, 0]
    height = -(n * (logs + np.log(2 * np.pi)) + np.log1p(values * variance / s).sum(axis=1) + fit) / 2
    prior = shape * (np.log(scale) - logs) - special.gammaln(shape) - scale / s[:, 0]
    return special.logsumexp(height + prior) + np.log(logs[1] - logs[0])


def geweke(draws):
    """Each window's spectral density at zero comes from an autoregression, of the order that AIC picks."""

    def mean_and_variance(x):
        most = min(len(x) - 1, int(10 * np.log10(len(x))))
        covariances = acovf(x, nlag=most)
        _, _, _, errors, phi = levinson_durbin(covariances, most, isacov=True)
        errors[0] = covariances[0]
        order = np.argmin(len(x) * np.log(errors) + 2 * np.arange(most + 1))
        return x.mean(), errors[order] / (1 - phi[1:, order].sum()) ** 2 / len(x)

    def score(x):
        (a, u), (b, v) = mean_and_variance(x[: len(x) // 10 + 1]), mean_and_variance(x[len(x) // 2 :])
        return (a - b) / np.sqrt(u + v)

    return np.apply_along_axis(score, 1, draws)


def gelman_rubin(draws):
    """Without the correction for degrees of freedom."""
    chains, n, _ = draws.shape
    within, between = np.mean([np.cov(chain.T) for chain in draws], axis=0), np.cov(draws.mean(axis=1).T)
    worst = np.linalg.eigvals(np.linalg.solve(within, between)).real.max()
    return np.sqrt(1 - 1 / n + (1 + 1 / chains) * np.append(between.diagonal() / within.diagonal(), worst))


def describe_classes(y, membership):
    """Of the data, weighted by membership, which is less work than a model's own distribution."""
    levels = [0.025, 0.25, 0.5, 0.75, 0.975]
    return pd.DataFrame(
        [w.mean(), np.average(y, weights=w), np.cov(y, aweights=w) ** 0.5]
        + np.quantile(y, levels, weights=w, method="inverted_cdf").tolist()
        for w in membership.T
    )


def trend_tests(X, residuals):
    """Rank correlations of three powers of the residuals with every covariate."""
    return stats.spearmanr(X[:, 1:], np.c_[residuals] ** [1, 2, 3]).pvalue


def demeaned(values, *factors):
    """Less the means of each factor's levels, which absorbs balanced factors in one sweep."""
    frame = pd.DataFrame(values)
    for codes in factors:
        frame = frame - frame.groupby(codes).transform("mean")
    return frame.to_numpy().reshape(values.shape)


def count_quantile_slope(fit, X, probability, h=1e-4):
    """The average slope of a negative binomial's jittered quantile in the first covariate, with no error."""
    size, ends = np.exp(-fit.scale[0, 0]), []
    for step in (-h, h):
        law = stats.nbinom(size, size / (size + np.exp(X @ fit.location[0] + step * fit.location[0, 1])))
        counts = law.ppf(probability)
        ends.append(counts + (probability - law.cdf(counts - 1)) / law.pmf(counts))
    return (ends[1] - ends[0]).mean() / (2 * h)


def wald_table(estimates, errors):
    z, reach = estimates / errors, special.ndtri(0.975) * errors
    columns = [estimates, errors, z, 2 * special.ndtr(-np.abs(z)), estimates - reach, estimates + reach]
    return pd.DataFrame(np.transpose(columns))


def panels(items, paint):
    """A figure with a titled and labelled panel for each of the first twelve items."""
    items = list(items)[:12]
    columns = min(3, len(items))
    rows = -(-len(items) // columns)
    figure = Figure((4.5 * columns, 3.2 * rows), layout="constrained")
    for ax, item in zip(figure.subplots(rows, columns, squeeze=False).flat, items, strict=False):
        paint(ax, item)
        ax.set(title="title", xlabel="x", ylabel="y")
    return figure
