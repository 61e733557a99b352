"""The limits are the documented ones, and a request past one is refused under a memory cap."""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# In the order of the page's table.
CONSTANTS = """
design.limits:MAX_LEVELS design.limits:MAX_COLUMNS design.limits:MAX_BUILT_VALUES
design.limits:MAX_EXPANDED_TERMS design.ways:MAX_WAYS design.limits:MAX_BASIS
design.weights:_MAX_COUNT design.limits:MAX_REPEATED_ROWS
results.covariance:MAX_REPEATED_CELLS
results.errors:MAX_LAGS design.limits:MAX_FACTORS design.limits:MAX_LEVERAGE_LEVELS
moments.function:MAX_MOMENTS
mixtures.model.options:MAX_COMPONENTS mixtures.model.random_effects_design:MAX_EFFECTS
mixtures.model.layout:MAX_PARAMETERS
mixtures.estimator:MAX_STARTS families.counts:LARGEST_COUNT design.censoring:LARGEST_COUNT_LIMIT
mixtures.predict.distribution:MAX_VALUES
inputs.parameters:MAX_PARAMETERS optimize.optim:MAX_STARTS
optimize.grid:MAX_GRID_POINTS optimize.grid:MAX_GRID_PARAMETERS
bayes.linear.model:MAX_COEFFICIENTS bayes.smooths.levels:MAX_STORED_EFFECTS
bayes.metropolis.metropolis:MAX_PARAMETERS
bayes.chains:MAX_CHAINS bayes.chains:MAX_ITERATIONS
parallel.runner:MAX_REPLICATIONS results.replications:MAX_STORED_ESTIMATES
storage.archive:MAX_FILE_BYTES storage.archive:MAX_DOCUMENT_BYTES storage.archive:MAX_ARRAYS
design.stored.steps:MAX_STEPS design.stored.transforms:MAX_DEGREE design.stored.absorbed:MAX_JOINT_ERRORS
report.plots.figure:MAX_PANELS mixtures.predict.plotting:MAX_BINS bayes.regression:MAX_REPLICATES
parallel.threads:MAX_THREADS
"""


def test_the_page_states_the_limits_in_force():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = [int(limit.replace(",", "")) for limit in re.findall(r"\| ([\d,]+) \|$", page, re.MULTILINE)]
    assert stated == [pkgutil.resolve_name(f"estimix.{name}") for name in CONSTANTS.split()]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_oversized_requests_are_refused_under_a_memory_cap():
    command = [sys.executable, "-m", "tests.robustness.oversized"]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    outcomes = json.loads(printed)
    assert outcomes
    assert not {name: said for word, name, said in outcomes if not re.match(f"ValueError: .*{word}", said)}
