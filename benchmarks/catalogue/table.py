"""Every public call, beside a peer that does the same job. Expressions use the names in ``values.py``."""

from benchmarks.catalogue.effects import EFFECTS
from benchmarks.catalogue.entry import each
from benchmarks.catalogue.mixtures import DISTRIBUTION, MIXTURES
from benchmarks.catalogue.plots import PLOTS
from benchmarks.catalogue.posteriors import POSTERIORS
from benchmarks.catalogue.regression import FUNCTIONS, LINEAR, REPLICATIONS
from benchmarks.catalogue.smooths import SMOOTHS
from benchmarks.catalogue.subjects import SUBJECTS

OTHERS = each(
    (
        "ex.datasets.ais(), ex.datasets.chicks(), ex.datasets.mtcars()",
        "[pd.read_csv(file) for file in data_files]",
    ),
    ("ex.Prior(np.zeros(p), np.eye(p)).of_scale", "stats.multivariate_normal(np.zeros(p), np.eye(p))"),
    ("ex.kernel_level()", "np.lib.introspect.opt_func_info('^exp$')"),
    rtol=None,
)

CALLS = [
    *LINEAR,
    *REPLICATIONS,
    *FUNCTIONS,
    *MIXTURES,
    *SUBJECTS,
    *SMOOTHS,
    *POSTERIORS,
    *EFFECTS,
    *DISTRIBUTION,
    *PLOTS,
    *OTHERS,
]
