"""The values that the table's expressions may name. Each is made outside the timed span.

``n`` is the number of rows, ``p`` the number of columns, and ``formula`` is false on the array route.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import arviz as az
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import optimize, special, stats
from statsmodels.iolib.summary2 import summary_col
from statsmodels.tsa.stattools import acf

import estimix as ex
from benchmarks import gibbs, group_data, mixture_data
from benchmarks.peers import numpy_density, numpy_em, numpy_fitted, numpy_subjects, python_jobs
from estimix.sklearn import MixtureRegressor, log_score


def drawn(figure):
    FigureCanvasAgg(figure).draw()


def logit_rows(b, data):
    eta = data[1] @ b
    return data[0] * eta - np.logaddexp(0, eta)


def logit_loss(b, data):
    return -logit_rows(b, data).mean()


def logit_slope(b, data):
    return (special.expit(data[1] @ b) - data[0]) @ data[1] / len(data[0])


def iv_moments(b, data):
    return (data[0] - data[1] @ b)[:, None] * data[2]


def bowl(b):
    return (b[0] - 0.3) ** 2 + (b[1] + b[0] / 2) ** 2


def count_calls(sample, log_density):
    points = []
    sample(lambda b: points.append(None) or log_density(b))
    return len(points)


def nuts(y, X, H, warmup, draws):
    from benchmarks.peers.numpyro_mixture import compile_nuts, make_model
    from benchmarks.sampler import PRIOR

    model = make_model(y, X, H, PRIOR, family="skew-t-normal", k=2)
    return compile_nuts(model, {"location": mixture_data.COMPONENTS[:2, :2]}, warmup=warmup, draws=draws)


TOOLS = {
    "Path": Path,
    "TemporaryDirectory": TemporaryDirectory,
    **{tool.__name__: tool for tool in (drawn, logit_rows, logit_loss, logit_slope, iv_moments, bowl)},
    **{tool.__name__: tool for tool in (count_calls, nuts, partial, summary_col, acf, log_score)},
    **{"ex": ex, "np": np, "pd": pd, "az": az, "optimize": optimize, "special": special, "stats": stats},
    **{"jobs": python_jobs, "em": numpy_em, "density": numpy_density, "fitted": numpy_fitted},
    **{"gibbs": gibbs, "data": mixture_data, "MixtureRegressor": MixtureRegressor},
    **{"group_data": group_data, "by_hand": numpy_subjects},
    "panels": python_jobs.panels,
    "data_files": sorted(Path(ex.datasets.__file__).parent.glob("*.csv")),
    "ONE": {"threads": 1, "progress": False, "seed": 0},
}

VALUES = {
    # Two skewed components, whose spread depends on h1.
    "sample": "data.simulate(n, 2, p=p, q=2)",
    "y": "sample[0]",
    "X": "sample[1]",
    "H": "sample[2]",
    "file": "str(Path(folder.name) / 'model.estimix')",
    "folder": "TemporaryDirectory()",
    "groups": "np.arange(n) // 5",
    "factors": "[groups, np.arange(n) % 5]",
    "ways": "[groups, np.arange(n) % 97]",
    "Z": "np.column_stack([X[:, :-1], X[:, -1:] + np.random.default_rng(1).normal(size=(n, 2))])",
    "frame": "data.as_frame(y, X, H).assign(z1=Z[:, -2], z2=Z[:, -1])",
    "terms": "['1', *(f'x{j}' for j in range(1, p))]",
    "given": "('y ~ ' + ' + '.join(terms), frame) if formula else (y, X)",
    "fewer": "('y ~ ' + ' + '.join(terms[:-1]), frame) if formula else (y, X[:, :-1])",
    "iv_given": "(f'y ~ {\" + \".join(terms[:-1])} + [x{p - 1} ~ z1 + z2]', frame) if formula else (y, X)",
    "instruments": "None if formula else Z",
    "scale": "'~ h1' if formula else H",
    "new": "frame if formula else X",
    "new_scale": "None if formula else H",
    "features": "frame[terms[1:]] if formula else X[:, 1:]",
    "reps": "40 if n < 1000 else 2",
    "slopes": "np.eye(p)[1:]",
    # Least squares and GMM
    "ols": "ex.ols(*given)",
    "small_ols": "ex.ols(*fewer)",
    "sm": "jobs.ols(*given).fit()",
    "small_sm": "jobs.ols(*fewer).fit()",
    "table": "ols.summary()",
    "sm_table": "sm.summary()",
    "coefficients": "table.to_frame()",
    "test": "ols.f_test()",
    "sm_test": "sm.f_test(slopes)",
    "boot": "ols.bootstrap(reps, **ONE)",
    "replicates": "boot.estimates",
    "iv": "ex.gmm(*iv_given, instruments=instruments)",
    "absorbed": "ex.ols(*given, absorb=factors)",
    "absorbed_iv": "ex.gmm(*iv_given, instruments=instruments, absorb=factors)",
    "lm": "jobs.iv(*iv_given, instruments)",
    # A user's own functions: a logistic regression
    "binary": "((np.random.default_rng(2).random(n) < special.expit(X[:, 1])) * 1.0, X)",
    "logit": "ex.mle(logit_rows, binary, start=np.zeros(p))",
    "logistic": "ex.mle(*binary, family='binomial', threads=1)",
    "null_logistic": "ex.mle(binary[0], X[:, :1], family='binomial', threads=1)",
    "sm_logistic": "jobs.sm.Logit(*binary).fit(disp=0)",
    "counts": "rng.negative_binomial(2, 1 / (1 + np.exp(1 + X[:, 1] / 2))), X",
    "counted": "ex.mle(*counts, family='negative-binomial', threads=1)",
    "profile": "logit.profile('p1')",
    "points": "profile.table",
    "logit_pair": "jobs.with_differences(lambda b: n * logit_loss(b, binary))",
    "best": "ex.optim(logit_loss, np.zeros(p), args=(binary,), gradient=logit_slope)",
    "path": "best.trace.to_numpy()",
    "axis": "np.linspace(-1, 1, round(n**0.5))",
    "grid": "ex.grid_search(bowl, [axis, axis], vectorized=True)",
    "log_density": "lambda b: -b @ b / 2",
    "walk": "partial(ex.metropolis, start=np.zeros(p), chains=1, draws=200, check=False, **ONE)",
    "walked": "walk(log_density)",
    "steps": "count_calls(walk, log_density)",
    "normal_data": "lambda rng: rng.normal(size=n)",
    "sample_mean": "lambda x: {'mean': x.mean()}",
    "study": "ex.study(normal_data, sample_mean, {'mean': 0}, replications=10 * reps, **ONE)",
    "means": "study.estimates",
    # Mixtures
    "mix": "ex.mixture(*given, scale=scale, df=4, threads=1)",
    "reported": "mix.save(file) or mix",
    "checked": "mix.check()",
    "check_table": "checked.table",
    "free": "fitted.pack(mix)",
    "theta": "mix.params[free].to_numpy()",
    "theta_cov": "mix.cov.loc[free, free].to_numpy()",
    "law": "mix.distribution(new, scale=new_scale)",
    "rows": "fitted.Rows(mix, X, H)",
    "some": "slice(None, None, max(1, n // 5000))",
    "choice": "ex.select(*given, scale=scale, k=[1, 2], family='skew-t-normal', df=4, n_starts=4, **ONE)",
    "scores": "choice.table",
    "more": "mix.components_test(1, n_starts=2, **ONE)",
    "regressor": "MixtureRegressor(df=4, threads=1).fit(features, y)",
    "regression": "regressor.result_",
    # Subjects of five rows, in two classes
    "visits": "group_data.trajectories(np.random.default_rng(5), n // 5, 5, 2)",
    "classes": "ex.mixture('y ~ t', visits, k=2, family='normal', group='id', threads=1)",
    "growth": "ex.mle('y ~ t', visits, group='id', random='~ 1', threads=1)",
    "latest": "visits[4::5]",
    "earlier": "visits.drop(latest.index)",
    # Posteriors. Methods that give a number for each draw and row use two draws of each chain.
    "post": "ex.gibbs(*given, prior=gibbs.PRIOR, draws=250, warmup=50, check=False, **ONE)",
    "draws": "fitted.Draws(post)",
    "averaged": "post.distribution(new)",
    "cube": "np.stack(list(post.draws.values()), axis=-1)",
    "flat": "post.to_frame()",
    "trace": "az.from_dict(dict(post.draws))",
    "kept": "100 if n < 1_000_000 else 10",
    "schedule": "{'chains': 1, 'draws': kept, 'warmup': kept, 'check': False}",
    "blend": "ex.gibbs(*given, scale=scale, k=2, family='skew-t-normal', df=4, **schedule, **ONE)",
    "blend_draws": "fitted.Draws(blend)",
    "blend_trace": "az.from_dict({name: d.reshape(2, -1) for name, d in blend.draws.items()})",
    "matrices": "{} if formula else {'scale': H}",
    "numpyro": "nuts(y, X, H, kept, kept)",
    "chains": "rng.normal(size=(2, n // 2, p))",
    "dataset": "az.convert_to_dataset(chains)",
    "averaged_blend": "blend.distribution(new, **matrices)",
    "classes_post": "ex.gibbs('y ~ t', visits, k=2, family='normal', group='id', **schedule, **ONE)",
    "growth_post": "ex.gibbs('y ~ t', visits, group='id', random='~ 1', **schedule, **ONE)",
    # One smooth term
    "wave": "pd.DataFrame({'x': u, 'y': np.sin(6 * u) + rng.normal(size=n)})",
    "smooth": "ex.mle('y ~ s(x)', wave, threads=1)",
    "smooth_post": "ex.gibbs('y ~ s(x)', wave, **schedule, **ONE)",
    "spline": "fitted.Spline(wave.x, wave.y)",
    # The distribution
    "x": "fitted.draw(np.random.default_rng(3), 4, 1.5, n)",
    "u": "np.random.default_rng(4).random(n)",
    "standard": "fitted.Standard(4, 1.5)",
}
