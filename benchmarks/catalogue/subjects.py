"""Classes of subjects, and random effects. Here n counts rows, five to a subject."""

from benchmarks.catalogue.entry import Call, each

MEMBERSHIP = "by_hand.membership(classes, visits)"
SUBJECTS = [
    *each(  # the peer's mixture has no penalty
        (
            "ex.mixture('y ~ t', visits, k=2, family='normal', group='id', threads=1)",
            "by_hand.em(visits, rng)",
            0.05,
        ),
        ("ex.mle('y ~ t', visits, group='id', random='~ 1', threads=1)", "by_hand.random_intercepts(visits)"),
    ),
    *each(
        ("classes.group_membership", MEMBERSHIP),
        ("classes.classify(visits)", MEMBERSHIP),
        ("classes.group_labels", f"{MEMBERSHIP}.argmax(axis=1)"),
        ("classes.class_sizes", f"np.bincount({MEMBERSHIP}.argmax(axis=1))"),
        ("classes.classification", f"pd.DataFrame(m := {MEMBERSHIP}).groupby(m.argmax(axis=1)).mean()"),
        ("classes.entropy", f"1 - stats.entropy({MEMBERSHIP}, axis=1).mean() / np.log(2)"),
        ("classes.group_loglik(visits)", "special.logsumexp(by_hand.log_joint(classes, visits), axis=1)"),
        ("classes.predict(visits, given=visits)", "by_hand.forecast(classes, visits, visits)"),
        ("growth.predict(latest, given=earlier)", "by_hand.forecast(growth, latest, earlier)"),
        ("growth.random_covariance", "growth.params.filter(like='random').to_frame() ** 2"),
        ("growth.random_effects", "by_hand.intercepts(growth, visits)[0]"),
        ("growth.random_effects_sd", "by_hand.intercepts(growth, visits)[1]"),
    ),
    # The delta method by differences takes a forecast for each parameter, and a posterior one for each draw.
    *(
        Call(
            f"{fit}.predict(latest, given=earlier, interval='{kind}')",
            f"[by_hand.forecast({fit}, latest, earlier) for _ in range(1 + {fit}.n_parameters)]",
            None,
        )
        for fit in ("classes", "growth")
        for kind in ("confidence", "prediction")
    ),
    *each(
        (
            "classes_post.predict(latest, given=earlier, interval='prediction')",
            "[by_hand.forecast(classes, latest, earlier) for _ in range(kept)]",
        ),
        ("classes_post.classify(visits)", f"[{MEMBERSHIP} for _ in range(kept)]"),
        ("growth_post.random_effects", "[by_hand.intercepts(growth, visits) for _ in range(kept)]"),
        ("growth_post.log_likelihood(draws=2)", "[by_hand.log_joint(growth, visits) for _ in range(2)]"),
        (
            "growth.simulate(seed=0)",
            "rng.normal(by_hand.lines(growth, visits)[:, 0] + rng.normal(size=n // 5)[visits.id])",
        ),
        ("growth.quantile_residuals", "by_hand.forecast(growth, visits, visits)"),
        ("str(classes.summary())", f"pd.DataFrame({MEMBERSHIP}).describe().to_string()"),
        ("str(growth.summary())", "by_hand.intercepts(growth, visits)[0].describe().to_string()"),
        ("growth.save(file), ex.load(file)", "pd.to_pickle(growth, file), pd.read_pickle(file)"),
        (
            "drawn(classes.plot())",
            f"(m := {MEMBERSHIP}), drawn(panels([visits[:1000].to_numpy().reshape(-1, 5, 4).T], "
            "lambda ax, v: ax.plot(v[2], v[3])))",
        ),
        rtol=None,
    ),
]
