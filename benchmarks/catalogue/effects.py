"""Average effects, and what follows from a posterior's predictive distribution."""

from benchmarks.catalogue.entry import SHORT, Call, each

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
]
