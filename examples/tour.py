"""Several kinds of model in one screenful.

    python examples/tour.py [folder]

The plots and a saved model go in the folder, by default figures/.
"""

import sys
from pathlib import Path

import estimix as ex


def show(heading, table):
    print(f"\n{heading}\n{table.to_string(index_names=False)}")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    ais, chicks = ex.datasets.ais(), ex.datasets.chicks()
    print(f"Kernel in use: {ex.kernel_level()}")

    mixture = ex.mixture("Bfat ~ SSF", ais, gate="~ Hg", k=2)
    show("Body fat of 202 athletes, as two skew-t-normal regressions", mixture.components.round(2))
    mixture.plot("SSF").savefig(folder / "mixture.png")

    print("\nThe check of a normal regression of their ferritin")
    print(ex.mle("Fe ~ LBM", ais).check().message)
    ferritin = ex.mle("Fe ~ LBM + sex", ais, family="log-normal", censor=(20, None))
    show(
        "Its average effects, if values up to 20 are censored",
        ferritin.effects().summary().to_frame().round(3),
    )

    classes = ex.mixture(
        "weight ~ s(Time)", chicks, k=3, family="log-normal", group="Chick", random="~ 0 + Time + I(Time^2)"
    )
    show("Three classes of growth among 50 chicks", classes.components.round(2))
    classes.plot().savefig(folder / "classes.png")

    reference = ex.mle("weight ~ s(Time)", chicks, family="box-cox-t", scale="~ s(Time)", skew="~ s(Time)")
    reference.plot_centiles().savefig(folder / "centiles.png")
    reference.save(folder / "reference.estimix")
    loaded = ex.load(folder / "reference.estimix")
    show(
        "Centiles of their weight by day, from a saved model", loaded.centiles({"Time": [7, 14, 21]}).round()
    )

    panel = ex.ols("weight ~ Time:C(Diet, Treatment(1))", chicks, absorb="Chick + Time", cluster="Chick")
    show("Grams a day over the first diet, with chick and day absorbed", panel.summary().to_frame().round(3))

    print(f"\nThe plots are in {folder}.")
    return mixture, ferritin, classes, loaded, panel


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "figures"))
