"""Average effects, and what follows from a posterior's predictive distribution."""

from benchmarks.catalogue.entry import NARROW, PLOT, SHORT, Call, each

EFFECTS = [
    *each(
        ("ols.effects().se", "sm.get_prediction(np.eye(p)[1:], transform=False).se_mean"),
        ("iv.effects().se", "lm.std_errors", None),
        # It carries the verdict on the chains.
        ("post.effects().conf_int()", "(az.rhat(trace), flat.iloc[:, 1:-1].quantile([0.025, 0.975]).T)[1]"),
    ),
    Call(
        "logistic.effects().se", "sm_logistic.get_margeff().margeff_se", 1e-4, limit=NARROW, peer_limit=SHORT
    ),
    # The peers give the difference of two predictions, with no error.
    *each(
        ("mix.effects('x1').se", "[fitted.Rows(mix, X + h, H).mean() for h in (-1e-4, 1e-4)]"),
        ("blend.effects('x1').se", "[blend_draws.mean(X + h, H) for h in (-1e-4, 1e-4)]"),
        ("smooth.effects().se", "[spline.basis(wave.x + h).mean(0) for h in (-1e-4, 1e-4)]"),
        (
            "growth.effects().se",
            "[by_hand.lines(growth, visits.assign(t=visits.t + h)).mean() for h in (0, 1)]",
        ),
        rtol=None,
    ),
    *each(
        ("mix.effects('x1', of=0.9).se", "[fitted.Rows(mix, X + h, H).quantile(0.9) for h in (-1e-4, 1e-4)]"),
        (
            "mix.effects('x1', of='std').se",
            "[fitted.Rows(mix, X + h, H).var() ** 0.5 for h in (-1e-4, 1e-4)]",
        ),
        ("counted.effects('x1', of=0.9).se", "jobs.count_quantile_slope(counted, X, 0.9)"),
        (
            "mix.predict(new, scale=new_scale, of=0.9, interval='confidence')",
            "(r := fitted.Rows(mix, new, new_scale)).quantile(0.9), r.confidence(theta_cov)",
        ),
        rtol=None,
        limit=NARROW,
        peer_limit=SHORT,
    ),
    Call(
        "ols.bootstrap(reps, statistic=lambda f: f.r2, **ONE)",
        "jobs.bootstrap(jobs.least_squares, reps, rng, y, X)",
        None,
        limit=NARROW,
    ),
    *each(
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
        ("averaged.simulate(100)", "draws.simulate(rng, X, every=10)"),
        ("averaged.std()", "np.sqrt(draws.means(X, every=2).var(axis=0) + (draws.sigma**2).mean())"),
        ("averaged.median()", "np.median(draws.simulate(rng, X), axis=0)"),
        ("averaged_blend.logpdf(y)", "special.logsumexp(blend_draws.log_likelihood(y, X, H), axis=0)"),
        ("averaged_blend.membership(y)", "blend_draws.membership(y, X, H)"),
        ("averaged_blend.quantile_residuals(y)", "special.ndtri(blend_draws.cdf(y, X, H))"),
        (
            "blend.centiles(new, [2.5, 97.5], **matrices)",
            "blend_draws.limits(np.vstack([blend_draws.simulate(rng, new, new_scale) for _ in range(10)]))",
        ),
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
