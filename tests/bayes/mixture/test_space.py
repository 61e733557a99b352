"""The compiled log posterior, against one written in the user's coordinates with SciPy's distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import estimix as ex
from benchmarks.family_data import FORMULA, formulas, needed, simulate
from estimix.bayes.mixture.coordinates import Space
from estimix.bayes.mixture.prior import MixturePrior
from estimix.design import build_design
from estimix.families.registry import FAMILIES, find_family
from estimix.mixtures.estimator import build_model
from estimix.mixtures.model.options import Options

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(40), RNG.normal(3, 2, (40, 2))])
Y = X.sum(axis=1) + 3 * RNG.standard_t(4, 40)
MEAN, COVARIANCE = np.array([1, 0.5, -1]), np.array([[9, 1, -1], [1, 2, 0.5], [-1, 0.5, 1]])
COMMON = {"skew_mean": 1, "skew_variance": 3, "df_shape": 3, "df_rate": 0.4, "concentration": 2.5}
SCALE = {"scale_mean": 0.1, "scale_variance": [4, 0.5, 0.2]}
MODELS = [
    {"family": "normal"},
    {"family": "t", "df": 4},
    {"family": "skew-normal"},
    {},
    {"sigma2": True},
    {"k": 2},
    {"k": 2, "sigma2": True, "shared": "scale"},
    {"k": 3, "df": "separate", "gated": True},
    {"k": 3, "shared": ["location:x1", "scale:x0", "skew"]},
]


def make_space(family="skew-t-normal", k=1, df=None, shared=None, gated=False, sigma2=False):
    design = build_design(Y, X, parts={"scale": X, "gate": X[:, :2] if gated else None})
    model = build_model(design, Options(df=df, shared=shared), find_family(family), k, True, "hessian", 1)
    level = {"sigma2_shape": 2, "sigma2_scale": 5} if sigma2 else {}
    prior = ex.Prior(MEAN, COVARIANCE, gate_variance=[3, 0.5], **COMMON, **SCALE, **level)
    numbers = MixturePrior(prior, design, model.layout, model.sample)
    return Space(model.sample, model.layout, numbers)


def shared_normal(rows, mean, covariance):
    """Each row has this normal distribution, but a column that is the same in all of them counts once."""
    total = stats.multivariate_normal(mean, covariance).logpdf(rows).sum()
    tied = (rows == rows[0]).all(axis=0)
    if tied.any():
        marginal = stats.multivariate_normal(mean[tied], covariance[np.ix_(tied, tied)])
        total -= (len(rows) - 1) * marginal.logpdf(rows[0, tied])
    return total


def log_posterior(values, family="skew-t-normal", k=1, df=None, gated=False, sigma2=False, shared=None):
    def gather(part, columns, absent=0.0):
        def one(j, column):
            return values.get(f"{part}[{j}]{column}", values.get(part + column, absent))

        return np.array([[one(j, column) for column in columns] for j in range(k)])

    location, scale, gate = (gather(part, [":x0", ":x1", ":x2"]) for part in ("location", "scale", "gate"))
    skew, nu = gather("skew", [""]), gather("df", [""], df if family == "t" else np.inf)
    total = shared_normal(location, MEAN, COVARIANCE)
    if sigma2:
        levels = np.unique(scale @ X.mean(axis=0))
        total += (stats.invgamma(2, scale=5).logpdf(np.exp(levels)) + levels).sum()
        total += shared_normal(scale[:, 1:], np.full(2, 0.1), np.diag([0.5, 0.2]))
    else:
        total += shared_normal(scale, np.full(3, 0.1), np.diag([4, 0.5, 0.2]))
    total += stats.norm(1, 3**0.5).logpdf(np.unique(skew)).sum()
    if family == "skew-t-normal":
        total += stats.gamma(3, scale=2.5).logpdf(np.unique(nu)).sum()
    if gated:
        shares = special.softmax(gate @ X.T, axis=0)
        between = np.kron((np.eye(k - 1) + 1) / 2, np.diag([3, 0.5]))
        total += stats.multivariate_normal(cov=between).logpdf(gate[1:, :2].ravel())
    else:
        shares = gather("proportion", [""], 1.0)
        total += 1.5 * np.log(shares).sum()
    sigma = np.exp(scale @ X.T / 2)
    z = (Y - location @ X.T) / sigma
    return (
        total + np.log((shares * 2 / sigma * stats.t.pdf(z, nu) * special.ndtr(skew * z)).sum(axis=0)).sum()
    )


def differences(function, point, step=1e-5):
    return np.array(
        [(function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(len(point))]
    )


def random_point(space, seed):
    return np.random.default_rng(seed).normal(0.3, 0.3, space.size)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_density_is_the_posterior_times_the_jacobian(model):
    space = make_space(**model)
    free = [name != "proportion[0]" for name in space.layout.names]

    def gap(point):
        values = dict(zip(space.layout.names, space.parameters(point[None])[:, 0], strict=True))
        jacobian = differences(lambda at: space.parameters(at[None])[free, 0], point)
        return space.density.value(point) - log_posterior(values, **model) - np.linalg.slogdet(jacobian)[1]

    gaps = [gap(random_point(space, seed)) for seed in range(3)]
    assert_allclose(gaps, gaps[0], rtol=0, atol=1e-6)


def check_derivatives(space):
    point, objective = random_point(space, 3), space.density.objective
    assert_allclose(
        space.density.gradient(point), differences(space.density.value, point), rtol=1e-6, atol=1e-6
    )
    theta = space.thetas(point[None])[0]
    assert_allclose(space.point(theta), point)

    def gradient(step):
        return objective.derivatives(theta.ravel() + space.layout.spread @ step)[1]

    information = objective.derivatives(theta.ravel())[2]
    assert_allclose(-information, differences(gradient, 0 * point), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_derivatives_and_inverse(model):
    check_derivatives(make_space(**model))


def family_space(family, k, prior, **options):
    data, law = simulate(family, 60, zero=0.2 * ("zero" in options)), find_family(family)
    options = Options(**options, **needed(family))
    design = options.design(FORMULA, data, [law])
    model = build_model(design, options, law, k, True, "hessian", 1)
    return Space(model.sample, model.layout, MixturePrior(prior, design, model.layout, model.sample))


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_derivatives_in_every_family(family, varying):
    check_derivatives(family_space(family, 2, ex.Prior(), **formulas(family) if varying else {}))


def normal(mean, variance):
    return stats.norm(mean, variance**0.5).logpdf


@pytest.mark.parametrize(
    ("family", "options", "fields", "log_priors"),
    [
        ("negative-binomial", {}, {"scale_mean": -1, "scale_variance": 2}, {"scale": normal(-1, 2)}),
        ("negative-binomial", {"shared": "scale"}, {}, {"scale": normal(0, 9)}),
        (
            "negative-binomial",
            {},
            {"sigma2_shape": 3, "sigma2_scale": 2},
            {"scale": lambda level: stats.invgamma(3, scale=2).logpdf(np.exp(level)) + level},
        ),
        ("poisson", {"zero": "~ x"}, {"zero_mean": -1, "zero_variance": 2}, {"zero": normal(-1, 2)}),
        (
            "box-cox-t",
            {},
            {"scale_variance": 4, "log_df_mean": 2, "log_df_variance": 0.5},
            {
                "scale": normal(0, 4),
                "skew": normal(0, 4),
                "df": stats.lognorm(0.5**0.5, scale=np.e**2).logpdf,
            },
        ),
        (
            "log-skew-t-normal",
            {"skew": "~ x", "df": "~ x", "shared": "skew:x"},
            {"scale_variance": 4, "skew_mean": 1, "skew_variance": 3, "log_df_mean": 1, "log_df_variance": 2},
            {"scale": normal(0, 4), "skew": normal(1, 3), "df": normal(1, 2)},
        ),
    ],
)
def test_each_part_has_the_prior_that_is_asked_for(family, options, fields, log_priors):
    space = family_space(family, 2, ex.Prior(0.5, 2, concentration=1, **fields), **options)
    layout, log_priors = space.layout, {"location": normal(0.5, 2), "gate": lambda _: 0, **log_priors}
    free = [name != "proportion[0]" for name in layout.names]

    def gap(point):
        values = zip(layout.names, space.parameters(point[None])[:, 0], strict=True)
        wanted = sum(log_priors[layout.part_of(name).name](value) for name, value in values)
        jacobian = differences(lambda at: space.parameters(at[None])[free, 0], point)
        return (
            space.density.log_prior(space.thetas(point[None]).ravel())
            - wanted
            - np.linalg.slogdet(jacobian)[1]
        )

    gaps = [gap(random_point(space, seed)) for seed in range(3)]
    assert_allclose(gaps, gaps[0], rtol=0, atol=1e-6)


@pytest.mark.parametrize("model", MODELS[5:], ids=str)
def test_every_labelling_has_the_same_density(model):
    space = make_space(**model)
    padded = np.append(random_point(space, 4), 0)
    points = np.array([padded[source] - padded[base] for source, base in zip(*space.labellings, strict=True)])
    assert len(np.unique(points, axis=0)) == special.factorial(model["k"])
    assert_allclose([space.density.value(point) for point in points], space.density.value(padded[:-1]))
    assert_allclose(np.ptp(space.unlabelled(points), axis=0), 0, atol=1e-12)
