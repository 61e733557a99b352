"""One smooth term. The peer's spline has no penalty, so answers differ; the smooths suite has mgcv's."""

from benchmarks.catalogue.entry import each

CURVE = (
    "(t := spline.band(np.linspace(0.05, 0.95, 100))), "
    "drawn(panels([t], lambda ax, t: (ax.fill_between(t.index, t.lower, t.upper), ax.plot(t.estimate))))"
)
SMOOTHS = each(
    ("ex.mle('y ~ s(x)', wave, threads=1)", "fitted.Spline(wave.x, wave.y)"),
    ("smooth.edf, smooth.smooths", "spline.test()"),
    ("smooth.term('s(x)', wave)", "spline.band(wave.x)"),
    ("smooth.predict(wave)", "spline.basis(wave.x) @ spline.coefficients"),
    ("smooth.predict(wave, interval='confidence')", "spline.band(wave.x)"),
    (
        "smooth.centiles(wave)",
        "pd.DataFrame((spline.basis(wave.x) @ spline.coefficients)[:, None] + np.ones(7))",
    ),
    (
        "str(smooth.summary())",
        "spline.test().to_string(), jobs.trend_tests(wave.to_numpy()[some], wave.y[some])",
    ),
    ("smooth.save(file), ex.load(file)", "pd.to_pickle(smooth, file), pd.read_pickle(file)"),
    ("drawn(smooth.plot_terms())", CURVE),
    ("smooth_post.edf, smooth_post.smooths, smooth_post.smooth_draws", "spline.test()"),
    ("smooth_post.term('s(x)', wave)", "spline.band_of_draws(wave.x, kept)"),
    ("smooth_post.predict(wave, interval='credible')", "spline.band_of_draws(wave.x, kept)"),
    ("drawn(smooth_post.plot_terms())", CURVE),
    rtol=None,
)
