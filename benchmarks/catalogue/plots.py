"""Every plot, drawn to pixels, beside the same marks in plain matplotlib."""

from benchmarks.catalogue.entry import PLOT, TINY, Call, each
from benchmarks.catalogue.mixtures import OWN_ROWS

PLOTS = [
    *each(
        (
            "drawn(mix.plot())",
            f"(c := {OWN_ROWS}.membership(y)[some, 0]), "
            "drawn(panels(X[some].T[1:], lambda ax, x: ax.scatter(x, y[some], 9, c)))",
        ),
        (
            "drawn(mix.plot_density())",
            "(r := fitted.Rows(mix, X[some], H[some])), drawn(panels([y], lambda ax, y: "
            "(ax.hist(y, 50), ax.plot([np.exp(r.logpdf(at)).mean() for at in np.linspace(-9, 9, 200)]))))",
        ),
        (
            "drawn(mix.plot_qq())",
            f"drawn(panels([y, special.ndtri({OWN_ROWS}.cdf(y))], "
            "lambda ax, v: ax.plot(np.sort(v)[some], '.')))",
        ),
        (
            "drawn(mix.plot_centiles())",
            f"(z := {OWN_ROWS}.cdf(y)), (r := fitted.Rows(mix, X[some], H[some])), "
            "drawn(panels([X[some, 1]], "
            "lambda ax, x: (ax.scatter(x, r.quantile(0.5) + z[some]), ax.plot(r.interval()[:250]))))",
        ),
        (
            "drawn(mix.plot_worm())",
            f"drawn(panels([special.ndtri({OWN_ROWS}.cdf(y))], "
            "lambda ax, v: ax.plot(np.sort(v)[some], '.')))",
        ),
        (
            "drawn(post.plot_predictive())",
            "drawn(panels([draws.simulate(rng, X[:100_000], every=20)], "
            "lambda ax, sets: [ax.stairs(*np.histogram(each, 50)) for each in sets]))",
        ),
        rtol=None,
        limit=PLOT,
    ),
    *each(
        ("drawn(mix.plot_convergence())", "drawn(panels([mix.history], lambda ax, h: ax.plot(h)))"),
        (
            "drawn(choice.plot())",
            "drawn(panels([scores.bic.to_numpy()], lambda ax, bic: ax.plot(bic, 'o-')))",
        ),
        ("drawn(profile.plot())", "drawn(panels([points], lambda ax, t: ax.plot(t.value, t.deviance)))"),
        ("drawn(post.plot_trace())", "drawn(panels(cube.T, lambda ax, d: ax.plot(d)))"),
        ("drawn(post.plot_posterior())", "drawn(panels(cube.T, lambda ax, d: ax.hist(d.ravel(), 40)))"),
        (
            "drawn(post.plot_autocorr())",
            "drawn(panels(cube.T, lambda ax, d: ax.vlines(range(51), 0, acf(d.ravel(), nlags=50))))",
        ),
        (
            "drawn(best.plot())",
            "drawn(panels([[[logit_loss([a, b], binary) for a in range(60)] for b in range(60)]], "
            "lambda ax, z: (ax.figure.colorbar(ax.contourf(z)), ax.plot(*path.T[:2]))))",
        ),
        rtol=None,
        limit=TINY,
    ),
    Call(
        "drawn(grid.plot())",
        "drawn(panels([grid.surface], lambda ax, z: ax.figure.colorbar(ax.contourf(axis, axis, z.T))))",
        None,
    ),
]
