"""Body mass index of 202 Australian athletes, as a mixture of two skew-t-normal regressions.

    python examples/athletes.py [folder]

The same eight covariates enter each component's location and scale, and df is estimated. Last comes the
posterior of one such regression, compared with normal ones by leave-one-out cross-validation. The plots are
saved in the folder, by default figures/.
"""

import sys
import warnings
from pathlib import Path

import arviz as az
from matplotlib.figure import Figure

import estimix as ex

COVARIATES = "RCC + WCC + Hc + Hg + Fe + SSF + Bfat + LBM"
FORMULA, SCALE = f"BMI ~ {COVARIATES}", f"~ {COVARIATES}"


def load_groups():
    ais = ex.datasets.ais()
    return {"All": ais, "Women": ais[ais["sex"] == "female"], "Men": ais[ais["sex"] == "male"]}


def heading(text):
    print(f"\n{text}\n{'#' * len(text)}\n")


def fit_groups(groups):
    fits = {}
    for label, athletes in groups.items():
        fits[label] = ex.mixture(FORMULA, athletes, scale=SCALE, k=2, family="skew-t-normal")
        heading(f"{label}: {len(athletes)} athletes")
        print(fits[label].summary())
    return fits


def side_by_side(fits, draw, path):
    """Saves a figure with one panel for each group. Made without pyplot, it needs no display."""
    figure = Figure(figsize=(4.2 * len(fits), 3.8), layout="constrained")
    for ax, (label, fit) in zip(figure.subplots(1, len(fits)), fits.items(), strict=True):
        draw(fit, ax)
        ax.set_title(f"{label} (n = {fit.nobs})")
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def save_plots(fits, folder):
    plots = {
        "histograms": lambda fit, ax: fit.plot_density(ax=ax),
        "qq_response": lambda fit, ax: fit.plot_qq("response", ax=ax),
        "qq_residuals": lambda fit, ax: fit.plot_qq("residuals", ax=ax),
        "components": lambda fit, ax: fit.plot("LBM", ax=ax),
    }
    for name, draw in plots.items():
        side_by_side(fits, draw, folder / f"athletes_{name}.png")


def compare_posteriors(athletes, folder):
    """The normal model with a scale formula shows how much of the gain is due to the scale alone."""
    models = {
        "normal": {},
        "normal, with scale": {"scale": SCALE},
        "skew-t-normal, with scale": {"scale": SCALE, "family": "skew-t-normal"},
    }
    posteriors = {label: ex.gibbs(FORMULA, athletes, **options, seed=0) for label, options in models.items()}
    skewed = posteriors["skew-t-normal, with scale"]
    heading("The posterior of one skew-t-normal regression")
    print(skewed.summary())
    skewed.plot_posterior(["location[0]:LBM", "skew[0]", "df"]).savefig(
        folder / "athletes_posterior.png", dpi=130
    )

    heading("Leave-one-out cross-validation: a higher elpd predicts better")
    # The table's last column flags a model whose estimate rests on an influential athlete.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        table = az.compare({label: each.to_arviz(predictive=False) for label, each in posteriors.items()})
    table = table.rename(columns={"elpd": "elpd_loo", "p": "p_loo", "diag_elpd": "warning"})  # from ArviZ 1
    print(table[["elpd_loo", "se", "p_loo", "elpd_diff", "dse", "warning"]].round(1).to_string())


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    print(f"Kernel in use: {ex.kernel_level()}")
    groups = load_groups()

    fits = fit_groups(groups)
    heading("The three groups side by side")
    print(ex.compare(fits, title="Skew-t-normal mixtures of BMI"))
    save_plots(fits, folder)
    compare_posteriors(groups["All"], folder)

    print(f"\nThe plots are in {folder}.")
    return fits


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
