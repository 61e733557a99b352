"""Alters the fields of the saved models in the tests, repairs their checksums, and loads and uses them.

Usage: ``python -m tools.fuzz_reader [trials a file] [seed] [folder]``. Any error but ValueError is a fault.
"""

import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

from tests.storage.files import FOLDER, new_rows, try_altered, unpacked


def main(trials: str = "1000", seed: str = "0", folder: str = str(FOLDER)) -> int:
    outcomes, slowest = Counter[str](), 0.0
    with tempfile.TemporaryDirectory() as scratch:
        for model in sorted(Path(folder).rglob("*.estimix")):
            tree, new = unpacked(model), new_rows(model.parent)
            for trial in range(int(trials)):
                rng, start = np.random.default_rng([int(seed), trial]), time.process_time()
                try:
                    outcome = "loaded" if try_altered(tree, rng, Path(scratch) / "model", new) else "refused"
                except Exception as error:
                    where = [
                        at for at in traceback.extract_tb(error.__traceback__) if "estimix" in at.filename
                    ][-1:]
                    if not outcomes[outcome := f"{type(error).__name__} at {where}"]:
                        print(f"{model.stem}, trial {trial}: {outcome}: {error}", flush=True)
                outcomes[outcome] += 1
                slowest = max(slowest, time.process_time() - start)
    loaded, refused = outcomes.pop("loaded", 0), outcomes.pop("refused", 0)
    print(f"{refused:,} refused, {loaded:,} loaded, {outcomes.total():,} faults. Slowest: {slowest:.2f} s.")
    return bool(outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
