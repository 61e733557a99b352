"""Writes tests/reference/margins.json, from statsmodels' get_margeff on the mtcars data."""

import json
from pathlib import Path

import statsmodels
import statsmodels.formula.api as smf

import estimix as ex

MODELS = [
    ("binomial", smf.logit, "vs ~ mpg + am"),
    ("poisson", smf.poisson, "carb ~ hp + wt"),
    ("negative-binomial", smf.negativebinomial, "hp ~ wt + qsec"),
]


def main() -> None:
    cars, cases = ex.datasets.mtcars(), []
    for family, model, formula in MODELS:
        fit = model(formula, cars).fit(disp=0, maxiter=1000)
        fit = model(formula, cars).fit(fit.params, method="newton", tol=1e-12, disp=0)
        names = fit.model.exog_names[1 : 1 + formula.count("+") + 1]
        for at in (None, {names[0]: float(cars[names[0]].median())}):
            margins = fit.get_margeff(atexog=at and {1: at[names[0]]})
            cases.append(
                {
                    "family": family,
                    "formula": formula,
                    "at": at,
                    "estimates": dict(zip(names, margins.margeff.tolist(), strict=True)),
                    "errors": margins.margeff_se.tolist(),
                }
            )
    text = json.dumps({"source": f"statsmodels {statsmodels.__version__}", "cases": cases}, indent=1)
    (Path(__file__).parents[1] / "tests" / "reference" / "margins.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
