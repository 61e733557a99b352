"""Samplers, the methods of their posteriors, and diagnostics."""

from benchmarks.catalogue.entry import SHORT, Call, each
from benchmarks.catalogue.mixtures import BLEND_CLASSES, OWN_ROWS

POSTERIORS = [
    Call(
        "ex.gibbs(*given, prior=gibbs.PRIOR, draws=250, warmup=50, check=False, **ONE)",
        "gibbs.numpy_loop(y, fitted.matrix(new, 'x'), 1200)",
        None,
    ),
    Call(
        "ex.gibbs(*given, scale=scale, k=2, family='skew-t-normal', df=4, **schedule, **ONE)",
        "numpyro(0, 1)",
        None,
    ),
    *each(
        ("post.predict(new)", "draws.mean(new)"),
        ("post.fitted, post.residuals", "(line := draws.mean(X)), y - line"),
        ("post.posterior_mean(new, draws=2)", "draws.means(new, every=125)"),
        ("post.posterior_predictive(new, draws=2)", "draws.simulate(rng, new, every=125)", None),
        ("post.log_likelihood(draws=2)", "draws.log_likelihood(y, X, every=125)"),
        (
            "post.log_marginal_likelihood",
            "jobs.marginal_likelihood(y, X, gibbs.VARIANCE, gibbs.SHAPE, gibbs.SCALE)",
        ),
        ("blend.predict(new, **matrices)", "blend_draws.mean(new, new_scale)", 1e-4),
        (
            "blend.posterior_mean(new, draws=2, **matrices)",
            "blend_draws.means(new, new_scale, kept // 2)",
            1e-4,
        ),
        (
            "blend.posterior_predictive(new, draws=2, **matrices)",
            "blend_draws.simulate(rng, new, new_scale, kept // 2)",
            None,
        ),
        ("blend.log_likelihood(draws=2)", "blend_draws.log_likelihood(y, X, H, kept // 2)"),
        ("blend.sigma", "blend_draws.laws(X, H, 1)[1].mean(axis=1).T"),
        (
            "blend.membership, blend.labels",
            "(m := blend_draws.membership(y, X, H)), m.to_numpy().argmax(axis=1)",
        ),
        (
            "blend.aligned(mix)",
            f"optimize.linear_sum_assignment({OWN_ROWS}.membership(y).T @ {OWN_ROWS}.membership(y), True)",
            None,
        ),
    ),
    *each(
        ("post.predict(new, interval='credible')", "draws.limits(draws.means(new))", 0.2),
        ("post.predict(new, interval='prediction')", "draws.limits(draws.simulate(rng, new))", None),
        (
            "blend.predict(new, interval='credible', **matrices)",
            "blend_draws.limits(blend_draws.means(new, new_scale))",
            1e-4,
        ),
        (  # The peer's 1,000 responses a row fix a limit to about 0.2 sigma, and estimix's to 0.01.
            "blend.predict(new, interval='prediction', **matrices)",
            "blend_draws.limits(np.vstack([blend_draws.simulate(rng, new, new_scale) for _ in range(10)]))",
            None,
        ),
        (
            "post.to_arviz()",
            "az.from_dict(dict(post.draws), "
            "log_likelihood={'y': draws.log_likelihood(y, X).reshape(4, -1, n)}, "
            "posterior_predictive={'y': draws.simulate(rng, X).reshape(4, -1, n)}, observed_data={'y': y})",
            None,
        ),
        limit=SHORT,
    ),
    *each(
        ("post.params, post.standard_errors", "flat.mean(), flat.std()"),
        ("blend.edf, blend.smooth_draws", "dict(enumerate(cube.T))", None),
        ("post.conf_int()", "flat.quantile([0.025, 0.975]).T"),
        (
            "post.to_frame()",
            "pd.DataFrame(cube.reshape(1000, -1), pd.MultiIndex.from_product([range(4), range(250)]))",
        ),
        ("post.draws, post.warmup_draws", "dict(enumerate(cube.T)), dict(enumerate(cube.T))", None),
        (
            "post.location, post.scale, post.skew, post.df, post.proportions",
            "[cube.mean(axis=(0, 1)) for _ in range(5)]",
            None,
        ),
        (
            "blend.gate, blend.proportions, blend.zero",
            "blend_draws.location.mean(axis=1), blend_draws.shares.mean(axis=1)",
            None,
        ),
        growth=0,
    ),
    *each(
        ("post.checked().converged, post.message, post.diagnostics", "az.summary(trace, kind='diagnostics')"),
        ("str(post.summary())", "az.summary(trace).to_string()"),
        ("walked.to_arviz()", "az.from_dict(dict(walked.draws))"),
        rtol=None,
        growth=0,
    ),
    Call(
        "str(blend.summary())",
        f"az.summary(blend_trace).to_string(), {BLEND_CLASSES}",
        None,
        peer_limit=SHORT,
    ),
    # Here n counts the draws of two chains, and p the parameters.
    *each(
        ("ex.diagnostics.rhat(chains)", "az.rhat(dataset).x"),
        ("ex.diagnostics.ess_bulk(chains)", "az.ess(dataset).x"),
        ("ex.diagnostics.ess_tail(chains)", "az.ess(dataset, method='tail').x"),
        ("ex.diagnostics.mcse_mean(chains)", "az.mcse(dataset).x"),
        ("ex.diagnostics.hpd(chains)", "az.hdi(dataset, 0.95).x", None),
        (
            "ex.diagnostics.autocorr(chains, 20)",
            "np.apply_along_axis(acf, 1, chains, nlags=20).mean(axis=0).T",
        ),
        ("ex.diagnostics.geweke(chains)", "jobs.geweke(chains)", None),
        ("ex.diagnostics.gelman_rubin(chains).point", "jobs.gelman_rubin(chains)[:-1]", 0.05),
    ),
]
