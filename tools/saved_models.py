"""Writes the saved models that every later release must open, with the answers that each must give.

Run ``python -m tools.saved_models`` after adding a model here. It never changes a file that exists.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd  # noqa: F401

import estimix as ex
from estimix.storage.archive import VERSION
from tests.storage.files import FOLDER, answers, hinge, new_rows, patients  # noqa: F401

DATA = patients()
DATA["beds"] = DATA.ward.str[-2:].astype(float) ** 2
DATA["team"] = DATA["count"] + 10 * (DATA.beds > 200)
DATA["spent"] = DATA.w * np.exp(DATA.y / 4) * (DATA["count"] > 0)
DATA["followed"], DATA["died"] = np.minimum(DATA.w * DATA.x, 5), DATA.w * DATA.x < 5
DATA["bed"] = np.arange(len(DATA)) % 60
DATA["score"] = DATA.y + 8 * (DATA.bed % 3 == 0) + 2 * np.sin(DATA.bed)
DATA["height"], DATA["mark"] = DATA.y + 9, DATA.y.round().clip(lower=0) + 0.0
SHORT = {"chains": 2, "draws": 20, "warmup": 20, "seed": 0, "check": False}
SCORES = {"north": 1, "south": 4, "east": 9}


def normal_rows(p, data):
    return -np.log(p[2]) - ((data.y - p[0] - p[1] * data.x) / p[2]) ** 2 / 2


def conditions(p, data):
    return (data.y - p[0] - p[1] * data.e).to_numpy()[:, None] * data[["z", "w", "x"]].to_numpy()


MODELS = {
    "ols": lambda: ex.ols("y ~ np.log(x) * g + C(site) + C(site > 5)", DATA, weights="w", cluster="count"),
    "ols-arrays": lambda: ex.ols(DATA.y, DATA[["x", "z"]], cov="HAC"),
    "ols-splines": lambda: ex.ols(
        "y ~ bs(x, df=5) + ns(z, df=3) + cr(w, df=3, constraints='center') + poly(e, 2) + scale(count)"
        " + cc(day.dt.dayofyear, df=3, lower_bound=0, upper_bound=366, constraints='center')",
        DATA,
        cluster=["site", "ward"],
    ),
    "ols-transforms": lambda: ex.ols(
        "y ~ hinge(x, at=3) + I((z - z.mean()) ** 2) + pd.cut(w, [0, 1, np.inf]) + g.map(SCORES):x + lag(e)"
        " + C(count, Sum) + C(g, Treatment('south')) + np.where(flag, x, 0) + C(day.dt.to_period('Y'))"
        " + I((day - day.min()).dt.days) + ward.str.endswith('1') + z.groupby(g).shift()",
        DATA,
    ),
    "ols-absorbed": lambda: ex.ols("y ~ x + beds", DATA, absorb="ward + team + g:flag"),
    "iv": lambda: ex.gmm("y ~ x + [e ~ z + w]", DATA, absorb="site", cov="iid"),
    "iv-weak": lambda: ex.gmm("y ~ x + [e ~ count + w]", DATA, method="liml"),
    "gmm-function": lambda: ex.gmm(conditions, DATA, start=[0.0, 1.0], cluster="site"),
    "mle-function": lambda: ex.mle(
        normal_rows, DATA, start={"a": 0.0, "b": 0.0, "sd": 1.0}, bounds={"sd": (0.01, None)}
    ),
    "effects": lambda: ex.ols("np.log(w) ~ x * g", DATA).effects(),
    "mixture": lambda: ex.mixture(
        "score ~ x + e", DATA, k=2, family="t", df="separate", scale="~ z", gate="~ w", shared="location:e"
    ),
    "mixture-growth": lambda: ex.mixture("score ~ e", DATA, k=2, family="normal", group="bed", random="~ e"),
    "mle-smooths": lambda: ex.mle(
        "height ~ s(x, by=flag, k=5) + te(z, e, k=4) + re(g)",
        DATA,
        family="box-cox-t",
        df=8,
        scale="~ s(w, k=5)",
    ),
    "ols-columns": lambda: ex.ols(DATA.y, DATA[["x", "z"]]),
    "mle-levels": lambda: ex.mle("score ~ e + re(bed)", DATA, family="normal", cov="sandwich"),
    "mle-hurdle": lambda: ex.mle(
        "spent ~ e + offset(np.log(w))", DATA, family="gamma", zero="~ z", weights="w"
    ),
    "mle-tobit": lambda: ex.mle(
        "mark ~ e",
        DATA,
        family="skew-t-normal",
        skew="~ z",
        censor=(0, None),
        rounded=1,
    ),
    "mle-binomial": lambda: ex.mle("count ~ x", DATA, family="binomial", trials=3),
    "mle-survival": lambda: ex.mle("Surv(followed, died) ~ x", DATA, family="weibull", truncate=(0.25, None)),
    "posterior-linear": lambda: ex.gibbs("y ~ x + g", DATA, **SHORT),
    "posterior-growth": lambda: ex.gibbs("score ~ e", DATA, k=2, group="bed", random="~ 1", **SHORT),
    "posterior-smooths": lambda: ex.gibbs("count ~ s(x, k=5) + re(bed)", DATA, family="poisson", **SHORT),
    "posterior-function": lambda: ex.metropolis(lambda p: -p @ p / 2, {"a": 0.0, "b": 1.0}, **SHORT),
    "delta": lambda: ex.ols("y ~ x + z", DATA).delta(lambda p: {"ratio": p["x"] / p["z"]}),
}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (rows := folder / "rows.csv").exists():
        DATA[10:22].to_csv(rows, index=False)
    for name, fit in MODELS.items():
        model, expected = folder / f"{name}.estimix", folder / f"{name}.json"
        if model.exists() or expected.exists():
            print(f"{name} exists, and is left as it is.")
            continue
        result = fit()
        text = json.dumps(answers(result, new_rows(folder)))
        result.save(model)
        expected.write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else FOLDER / f"version-{VERSION}")
