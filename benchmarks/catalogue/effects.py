"""Average effects, and what follows from a posterior's predictive distribution."""

from benchmarks.catalogue.entry import PLOT, SHORT, Call, each

EFFECTS = [
    *each(
        ("ols.effects().se", "sm.get_prediction(np.eye(p)[1:], transform=False).se_mean"),
        ("iv.effects().se", "lm.std_errors", None),
        ("post.effects().conf_int()", "flat.iloc[:, 1:-1].quantile([0.025, 0.975]).T"),
    ),
    Call("logistic.effects().se", "sm_logistic.get_margeff().margeff_se", 1e-4, peer_limit=SHORT),
    # The peers give the difference of two predictions, with no error.
    *each(
        ("mix.effects('x1').se", "[fitted.Rows(mix, X + h, H).mean() for h in (-1e-4, 1e-4)]"),
        ("blend.effects('x1').se", "[blend_draws.mean(X + h, H) for h in (-1e-4, 1e-4)]"),
        rtol=None,
    ),
    *each(
        (
            "ols.bootstrap(reps, statistic=lambda f: f.r2, **ONE)",
            "jobs.bootstrap(jobs.least_squares, reps, rng, y, X)",
        ),
        ("post.log_likelihood(new, y, draws=2)", "draws.log_likelihood(y, new, every=125)"),
        ("post.prior_predictive(new, draws=8)", "draws.simulate(rng, new, every=125)"),
        rtol=None,
    ),
    *each(
        ("post.predict(new, of=0.9, interval='credible')", "draws.limits(draws.means(new))"),
        (
            "post.distribution(new).logpdf(y)",
            "special.logsumexp(draws.log_likelihood(y, new, every=2), axis=0)",
        ),
        rtol=None,
        limit=SHORT,
    ),
    *each(
        (
            "averaged.logcdf(y), averaged.logsf(y)",
            "[stats.norm.cdf(y, draws.means(X, every=2)).mean(0) for _ in 'ab']",
        ),
        (
            "averaged.quantile_residuals(y)",
            "special.ndtri(stats.norm.cdf(y, draws.means(X, every=2)).mean(0))",
        ),
        ("averaged.logpdf(y), averaged.membership(y)", "[draws.log_likelihood(y, X, every=2) for _ in 'ab']"),
        (
            "averaged.location, averaged.sigma, averaged.proportions, averaged.zero",
            "[draws.means(X, every=2).mean(axis=0) for _ in range(4)]",
        ),
        ("averaged.simulate()", "draws.simulate(rng, X, every=1000)"),
        rtol=None,
        limit=SHORT,
    ),
    Call(
        "drawn(post.plot())",
        "drawn(panels(X[some].T[1:], lambda ax, x: ax.scatter(x, y[some], 9)))",
        None,
        limit=PLOT,
    ),
]
