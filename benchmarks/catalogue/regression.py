"""Least squares, GMM, resampling, and the searches of a user's own function."""

from benchmarks.catalogue.entry import NARROW, SHORT, SMALL, TALL, Call, each

LINEAR = [
    Call("ex.ols(*given)", "jobs.ols(*given).fit()"),
    *each(
        ("ex.ols(*given, cov='HC3').se", "jobs.ols(*given).fit(cov_type='HC3').bse"),
        (
            "ex.ols(*given, cluster=groups).se",
            "jobs.ols(*given).fit('pinv', 'cluster', {'groups': groups}).bse",
        ),
        (
            "ex.ols(*given, cov='newey-west', lags=4, prewhite=False).se",
            "jobs.ols(*given).fit('pinv', 'HAC', {'maxlags': 4}).bse",
        ),
        ("ex.gmm(*iv_given, instruments=instruments)", "jobs.iv(*iv_given, instruments)"),
        ("ols.predict(new, interval='confidence')", "jobs.limits(sm, new, False)"),
        ("ols.predict(new, interval='prediction')", "jobs.limits(sm, new, True)"),
        peer_limit=NARROW,
    ),
    *each(
        ("ols.predict(new)", "sm.predict(new)"),
        ("ols.fitted", "sm.fittedvalues"),
        ("ols.residuals", "sm.resid"),
        ("iv.predict(new)", "fitted.matrix(new, 'x') @ iv.estimates"),
        ("iv.fitted, iv.residuals", "(line := X @ iv.estimates), y - line"),
        ("iv.r2, iv.rss, iv.sigma", "1 - iv.rss / (n * y.var()), iv.rss, (iv.rss / (n - p)) ** 0.5"),
    ),
    Call(
        "iv.first_stage(), iv.first_stage_f, iv.cragg_donald, iv.effective_f, iv.message",
        "lm.first_stage.diagnostics",
        None,
        peer_limit=SHORT,
    ),
    *each(
        ("ols.params, ols.se, ols.statistics, ols.pvalues", "sm.params, sm.bse, sm.tvalues, sm.pvalues"),
        ("ols.estimates, ols.standard_errors", "sm.params, sm.bse"),
        ("ols.cov, ols.covariance", "sm.cov_params(), sm.cov_params()"),
        ("ols.conf_int()", "sm.conf_int()"),
        ("ols.aic - 2, ols.bic - np.log(n)", "sm.aic, sm.bic"),
        ("ols.wald_test(slopes).pvalue", "sm.f_test(slopes).pvalue"),
        ("ols.wald_test('x1 = 1').pvalue", "sm.f_test('x1 = 1').pvalue"),
        (
            "ols.delta(lambda b: b[0] * b[1]).se",
            "sm._get_wald_nonlinear(lambda b: b[:1] * b[1]).se_vectorized()",
        ),
        ("iv.j_pvalue", "lm.j_stat.pval", 1e-3),
        growth=0,
    ),
    # These read the rows once, for R-squared and to find the intercept.
    *each(
        (
            "ols.r2, ols.r2_adjusted, ols.rss, ols.sigma",
            "sm.rsquared, sm.rsquared_adj, sm.ssr, sm.scale**0.5",
        ),
        ("ols.f_test().statistic", "sm.f_test(slopes).fvalue"),
        ("str(ols.summary())", "str(sm.summary())", None),
        ("str(iv.summary())", "str(lm.summary)", None),
        ("str(ex.compare([ols, ols]))", "str(summary_col([sm, sm]))", None),
    ),
    Call("ols.save(file), ex.load(file)", "sm.save(file), sm.load(file)", None, peer_limit=NARROW),
    Call("ols.check()", "jobs.trend_tests(X, sm.resid)", None, limit=NARROW),
    Call("ols.lr_test(small_ols).statistic", "sm.compare_lr_test(small_sm)[0]"),
    Call("logistic.lr_test(null_logistic).statistic", "sm_logistic.llr"),
    *each(
        (
            "ex.ols(*given, absorb=factors)",
            "jobs.least_squares(jobs.demeaned(y, *factors), jobs.demeaned(X[:, 1:], *factors))",
        ),
        (
            "ex.gmm(*iv_given, instruments=instruments, absorb=factors)",
            "jobs.linear_two_step(*(jobs.demeaned(v, *factors) for v in (y, X[:, 1:], Z[:, 1:])))",
        ),
        ("ex.gmm(*iv_given, instruments=instruments, method='liml')", "jobs.liml(y, X, Z)"),
        (
            "ex.ols(*given, cluster=ways).se",
            "jobs.ols(*given).fit('pinv', 'cluster', {'groups': np.transpose(ways)}).bse",
        ),
        rtol=None,
        limit=TALL,
        peer_limit=NARROW,
    ),
    *each(
        ("absorbed.predict(new, absorb=factors)", "X @ ols.estimates + sum(y[codes] for codes in factors)"),
        ("str(absorbed.summary())", "str(sm.summary())"),
        ("absorbed.save(file), ex.load(file)", "pd.to_pickle(absorbed, file), pd.read_pickle(file)"),
        rtol=None,
        limit=TALL,
    ),
    Call(
        "absorbed.fixed_effects, absorbed_iv.fixed_effects",
        "[pd.Series(y - X @ ols.estimates).groupby(groups).mean() for _ in 'ab']",
        None,
        limit=TALL,
    ),
    Call(
        "absorbed.r2_within, absorbed_iv.r2_within",
        "[pd.Series(y).groupby(groups).transform('mean').var() for _ in 'ab']",
        None,
        limit=TALL,
    ),
    Call(
        "absorbed.connected_sets(*absorbed.absorbed), absorbed_iv.connected_sets(*absorbed.absorbed)",
        "pd.factorize(groups), pd.factorize(groups)",
        None,
        limit=TALL,
    ),
    Call(
        "absorbed.absorbed, absorbed.df_absorbed, absorbed.n_singletons, absorbed.dropped, "
        "absorbed_iv.absorbed, absorbed_iv.df_absorbed, absorbed_iv.n_singletons, absorbed_iv.kappa",
        "sm.df_resid, sm.df_model",
        None,
        0,
        limit=TALL,
    ),
    Call("ols.profile('x1').interval", "sm.conf_int()", None, 0),
    *each(
        ("ols.lags, ols.bandwidth, iv.lags, iv.bandwidth, ols.aligned(ols)", "sm.cov_type, sm.use_t"),
        ("ols.__maketables_coef_table__", "sm.summary2().tables[1]"),
        ("table.to_text()", "sm_table.as_text()"),
        ("table.to_html()", "sm_table.as_html()"),
        ("table.to_latex()", "sm_table.as_latex()"),
        ("table.to_markdown()", "coefficients.to_csv(sep='|', float_format='%.4g')"),
        ("table.to_frame()", "jobs.wald_table(ols.estimates, ols.standard_errors)"),
        ("str(test.summary()), test.pvalue", "str(sm_test)"),
        rtol=None,
        growth=0,
    ),
]

REPLICATIONS = [
    *each(
        ("ols.bootstrap(reps, **ONE)", "jobs.bootstrap(jobs.least_squares, reps, rng, y, X)"),
        (
            "ols.bootstrap(reps, method='parametric', **ONE)",
            "[jobs.least_squares(rng.normal(X @ ols.estimates, ols.sigma), X) for _ in range(reps)]",
        ),
        ("iv.bootstrap(reps, **ONE)", "jobs.bootstrap(jobs.linear_two_step, reps, rng, y, X, Z)"),
        (
            "ex.study(normal_data, sample_mean, {'mean': 0}, replications=10 * reps, **ONE)",
            "pd.DataFrame([sample_mean(normal_data(stream)) for stream in rng.spawn(10 * reps)])",
        ),
        rtol=None,
        limit=NARROW,
    ),
    *each(
        ("boot.se, boot.bias + boot.params", "replicates.std(), replicates.mean()"),
        ("boot.cov", "replicates.cov()"),
        ("boot.conf_int()", "replicates.quantile([0.025, 0.975]).T", None),
        ("boot.estimates, boot.failures", "replicates.copy(), pd.Series([], dtype=str)", None),
        ("str(boot.summary())", "replicates.agg(['mean', 'std']).T.to_string()", None),
        ("study.table, study.truth, study.standard_errors", "means.describe()", None),
        ("str(study.summary())", "means.describe().to_string()", None),
        ("study.rng(3)", "np.random.default_rng([0, 3])", None),
        growth=0,
    ),
]

FUNCTIONS = [
    *each(
        (
            "ex.optim(logit_loss, np.zeros(p), args=(binary,), gradient=logit_slope)",
            "optimize.minimize(logit_loss, np.zeros(p), (binary,), jac=logit_slope, tol=1e-9).x",
        ),
        limit=NARROW,
        rtol=1e-4,
    ),
    *each(
        (
            "ex.optim(logit_loss, np.zeros(p), args=(binary,))",
            "optimize.minimize(logit_loss, np.zeros(p), (binary,), jac='3-point', tol=1e-9).x",
        ),
        (
            "(fit := ex.mle(logit_rows, binary, start=np.zeros(p))).params, fit.se",
            "jobs.generic_likelihood(logit_rows, binary, np.zeros(p))",
        ),
        (
            "(fit := ex.gmm(iv_moments, (y, X, Z), start=np.zeros(p))).params, fit.se",
            "jobs.two_step(iv_moments, (y, X, Z), np.zeros(p))",
        ),
        limit=NARROW,
        rtol=1e-3,
    ),
    Call(
        "logit.profile('p1').interval",
        "fitted.profile_interval(logit_pair, logit.params, logit.cov, 1)",
        1e-4,
        limit=SMALL,
    ),
    Call("ex.grid_search(bowl, [axis, axis], vectorized=True).value", "bowl(np.meshgrid(axis, axis)).min()"),
    Call(
        "ex.grid_search(bowl, [axis, axis]).value",
        "optimize.brute(bowl, [slice(-1, 1, len(axis) * 1j)] * 2, full_output=True, finish=None)[1]",
        limit=SHORT,
    ),
    Call(
        "grid.trace",
        "pd.DataFrame(np.reshape([*np.meshgrid(axis, axis, indexing='ij'), grid.surface], (3, -1)).T)",
    ),
    *each(
        (
            "ex.metropolis(log_density, **walk.keywords)",
            "jobs.random_walk(log_density, np.zeros(p), steps, rng)",
        ),
        (
            "best.params, best.trace, best.optima",
            "pd.Series(path[-1]), pd.DataFrame(path), pd.DataFrame(path[-1:])",
        ),
        ("str(best.summary())", "pd.Series(path[-1]).to_string()"),
        ("str(logit.summary())", "jobs.wald_table(logit.estimates, logit.standard_errors).to_string()"),
        ("profile.table, profile.conf_int()", "points.copy(), pd.DataFrame([profile.interval])"),
        ("str(profile.summary())", "points.head(2).to_string()"),
        rtol=None,
        growth=0,
    ),
]
