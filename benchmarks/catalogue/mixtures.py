"""Mixtures, what follows from them, and their distribution."""

from benchmarks.catalogue.entry import NARROW, SHORT, SMALL, TALL, Call, each

NEW_ROWS = "fitted.Rows(mix, new, new_scale)"
OWN_ROWS = "fitted.Rows(mix, X, H)"
CHECKED_ROWS = "fitted.Rows(regression, jobs.checked_with_intercept(features), H[:, :1])"
TRENDS = "jobs.trend_tests(X[some], special.ndtri(fitted.Rows(mix, X[some], H[some]).cdf(y[some])))"
REPORT = (
    "jobs.wald_table(mix.estimates, mix.standard_errors).to_string(), "
    f"jobs.describe_classes(y, {OWN_ROWS}.membership(y)), {TRENDS}"
)
BLEND_CLASSES = "jobs.describe_classes(y, blend_draws.membership(y, X, H).to_numpy())"
MIXTURES = [
    Call(
        "ex.mixture(*given, scale=scale, df=4, threads=1)",
        "em.fit(y, X, H, 2, 4, 10 if n < 1e6 else 1).loglik",
        0.05,
        limit=TALL,
        peer_limit=NARROW,
    ),
    Call(
        "ex.mle(*given, scale=scale, threads=1).params", "jobs.location_and_scale(y, X, H)", 1e-4, limit=TALL
    ),
    Call("mix.predict(new, scale=new_scale)", f"{NEW_ROWS}.mean()"),
    Call("mix.distribution(new, scale=new_scale)", NEW_ROWS, None),
    Call(
        "mix.predict(new, scale=new_scale, interval='confidence')",
        f"{NEW_ROWS}.confidence(theta_cov)",
        1e-4,
        peer_limit=NARROW,
    ),
    Call(
        "mix.predict(new, scale=new_scale, interval='prediction')",
        f"np.column_stack([(r := {NEW_ROWS}).mean(), r.interval()])",
        None,  # ours also allows for the error in the estimates
        limit=NARROW,
        peer_limit=SHORT,
    ),
    *each(
        ("mix.fitted", f"{OWN_ROWS}.mean()"),
        ("mix.residuals", f"y - {OWN_ROWS}.mean()"),
        ("mix.sigma", "np.exp(H @ mix.scale.T / 2)"),
        ("mix.membership", f"{OWN_ROWS}.membership(y)"),
        ("mix.labels", f"{OWN_ROWS}.joint(y).argmax(axis=0)"),
        ("mix.components", f"jobs.describe_classes(y, {OWN_ROWS}.membership(y))", None),
        ("mix.check()", TRENDS, None),
        ("blend.check()", TRENDS, None),
        ("post.check()", "jobs.trend_tests(X[some], y[some] - draws.mean(X[some]))", None),
        # A first summary or save also works out profile intervals, which the peers leave out.
        ("str(mix.summary())", REPORT, None),
        ("mix.save(file), ex.load(file)", f"{REPORT}, pd.to_pickle(mix, file), pd.read_pickle(file)", None),
        ("reported.save(file), ex.load(file)", "pd.to_pickle(mix, file), pd.read_pickle(file)", None),
        ("post.save(file), ex.load(file)", "pd.to_pickle(post, file), pd.read_pickle(file)", None),
        ("checked.table, checked.summary()", "check_table.copy(), check_table.to_string()", None, 0),
        ("mix.icl", f"mix.bic - 2 * np.log({OWN_ROWS}.membership(y).max(axis=1)).sum()"),
        ("mix.quantile_residuals", f"special.ndtri({OWN_ROWS}.cdf(y))", 1e-4),
        ("mix.z_scores()", f"special.ndtri({OWN_ROWS}.cdf(y))", 1e-4),
        ("mix.simulate(seed=0)", f"{OWN_ROWS}.simulate(rng)", None),
        (
            "mix.aligned(mix.params.to_dict())",
            f"optimize.linear_sum_assignment({OWN_ROWS}.membership(y).T @ {OWN_ROWS}.membership(y), True)",
            None,
        ),
    ),
    Call("blend.z_scores()", "special.ndtri(blend_draws.cdf(y, X, H))", 1e-4),
    *each(
        ("blend.components", BLEND_CLASSES),
        (
            "blend.save(file), ex.load(file)",
            f"{BLEND_CLASSES}, pd.to_pickle(blend, file), pd.read_pickle(file)",
        ),
        rtol=None,
        peer_limit=SHORT,
    ),
    *each(
        (
            "law.location, law.sigma, law.proportions",
            "rows.location.T.copy(), rows.sigma.T.copy(), np.tile(rows.shares, (n, 1))",
        ),
        ("law.zero", "np.zeros(n)"),
        ("law.mean()", "rows.mean()"),
        ("law.var(), law.std()", "rows.var(), rows.var() ** 0.5"),
        ("law.logpdf(y), law.pdf(y)", "rows.logpdf(y), np.exp(rows.logpdf(y))"),
        ("law.cdf(y), law.logcdf(y)", "rows.cdf(y), np.log(rows.cdf(y))"),
        ("law.sf(y), law.logsf(y)", "rows.sf(y), np.log(rows.sf(y))"),
        ("law.membership(y)", "rows.membership(y)"),
        ("law.quantile_residuals(y)", "special.ndtri(rows.cdf(y))", 1e-4),
        ("law.simulate(seed=0)", "rows.simulate(rng)", None),
        limit=NARROW,
    ),
    *each(
        ("law.median()", "rows.quantile(0.5)"),
        ("law.quantile(0.9)", "rows.quantile(0.9)"),
        ("law.interval()", "rows.interval()"),
        ("mix.centiles(new, [2.5, 97.5], scale=new_scale)", f"{NEW_ROWS}.interval()"),
        rtol=1e-5,
        limit=NARROW,
        peer_limit=SHORT,
    ),
    *each(
        (
            "mix.location, mix.scale, mix.skew, mix.df, mix.proportions, mix.gate, mix.zero",
            "[theta.copy() for _ in range(7)]",
        ),
        (
            "mix.location_se, mix.scale_se, mix.skew_se, mix.df_se, mix.zero_se",
            "[theta_cov.diagonal() ** 0.5 for _ in range(5)]",
        ),
        ("mix.history, mix.penalty, mix.marginal_loglik, mix.cov_type", "theta.copy()"),
        ("choice.best, choice.table, str(choice.summary())", "scores.sort_values('bic').to_string()"),
        ("more.statistics, str(more.summary())", "pd.Series(theta[:3]).to_string()"),
        rtol=None,
        growth=0,
    ),
    *each(
        ("mix.bootstrap(reps, **ONE)", "jobs.bootstrap(partial(jobs.em_from, mix), reps, rng, y, X, H)"),
        (
            "ex.select(*given, scale=scale, k=[1, 2], family='skew-t-normal', df=4, n_starts=4, **ONE)",
            "[em.fit(y, X, H, k, 4, 4) for k in (1, 2)]",
        ),
        ("MixtureRegressor(df=4, threads=1).fit(features, y)", "em.fit(y, X, H[:, :1], 2, 4)"),
        (
            "mix.profile(free[1]).interval",
            "fitted.profile_interval(partial(fitted.mixture_loss, y=y, X=X, H=H, df=4), theta, theta_cov, 1)",
        ),
        rtol=None,
        limit=NARROW,
        peer_limit=SHORT,
    ),
    Call(
        "mix.components_test(1, n_starts=2, **ONE)",
        "jobs.components_test(mix, y, X, H, 1, 2, rng)",
        None,
        limit=SMALL,
    ),
    *each(
        ("regressor.predict(features)", f"{CHECKED_ROWS}.mean()"),
        ("regressor.distribution(features)", CHECKED_ROWS, None),
        ("log_score(regressor, features, y)", f"{CHECKED_ROWS}.logpdf(y).mean()"),
    ),
]

DISTRIBUTION = [
    *each(
        ("ex.skewtnorm.logpdf(x, 4, 1.5)", "standard.logpdf(x)"),
        ("ex.skewtnorm.pdf(x, 4, 1.5)", "np.exp(standard.logpdf(x))"),
        ("ex.skewtnorm.cdf(x, 4, 1.5)", "np.exp(standard.logcdf(x))"),
        ("ex.skewtnorm.sf(x, 4, 1.5)", "np.exp(standard.logsf(x))"),
        ("ex.skewtnorm.logcdf(x, 4, 1.5)", "standard.logcdf(x)"),
        ("ex.skewtnorm.logsf(x, 4, 1.5)", "standard.logsf(x)"),
        ("ex.skewtnorm.ppf(u, 4, 1.5)", "standard.ppf(u)"),
        ("ex.skewtnorm.isf(u, 4, 1.5)", "standard.ppf(1 - u)"),
        ("ex.skewtnorm.score(x, 4, 1.5)", "density.score(x, 4, 1.5, 0, 1)"),
        ("ex.skewtnorm.hessian(x, 4, 1.5)", "density.hessian(x, 4, 1.5, 0, 1)"),
        ("ex.skewtnorm.rvs(4, 1.5, size=n, random_state=rng)", "fitted.draw(rng, 4, 1.5, n)", None),
        ("ex.skewtnorm.moment(3, 4, 1.5)", "fitted.odd_moment(3, 4, 1.5)"),
        ("ex.skewtnorm.freeze(4, 1.5)", "stats.t.freeze(4)", None),
    ),
    Call("ex.skewtnorm.fit(x)", "jobs.fit_distribution(x)", 1e-3, peer_limit=SHORT),
]
