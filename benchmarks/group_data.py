"""Subjects who were measured repeatedly, in classes with their own lines."""

import numpy as np
import pandas as pd

from estimix.families.base import Values
from estimix.families.registry import FAMILIES

SHARES = {1: [1.0], 2: [0.6, 0.4], 3: [0.5, 0.3, 0.2], 4: [0.4, 0.3, 0.2, 0.1]}
LINES = np.array([[0.0, 1.0], [1.0, -1.0], [2.0, 2.0], [-1.5, 0.0]])


def trajectories(rng, subjects, rows, k, family="normal", gap=1.0, gate=0.0):
    """Irregular times in (0, 2). ``rows`` is each subject's number, or the ends of a range of them.

    Classes are ``gap`` times LINES apart, round the family's own example. z moves the last one's log odds.
    """
    law, z = FAMILIES[family], rng.normal(size=subjects)
    logits = np.log(SHARES[k]) + np.outer(gate * z, np.arange(k) == k - 1)
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    sizes = np.full(subjects, rows) if np.isscalar(rows) else rng.integers(*rows, subjects, endpoint=True)
    ids = np.repeat(np.arange(subjects), sizes)
    t, lines = rng.uniform(0, 2, len(ids)), gap * LINES[classes[ids]]
    at = Values(*np.array(law.example)[:, None])
    y = law.draw(rng, at._replace(location=at.location + lines[:, 0] + lines[:, 1] * t))
    return pd.DataFrame({"id": ids, "z": z[ids], "t": t, "y": y})


def with_effects(rng, simulate, sds, correlation):
    """Adds each subject's own intercept and slope to normal trajectories."""
    data = simulate(rng)
    first, second = rng.normal(size=(2, data["id"].iloc[-1] + 1))[:, data["id"]]
    slopes = correlation * first + np.sqrt(1 - correlation**2) * second
    return data.assign(y=data["y"] + sds[0] * first + sds[1] * slopes * data["t"])


def true_effects(sds, correlation):
    truth = {"random:sd(Intercept)": sds[0], "random:sd(t)": sds[1]}
    return truth | ({"random:cor(Intercept, t)": correlation} if all(sds) else {})


def true_values(k, family="normal", gap=1.0, gate=0.0):
    law, truth = FAMILIES[family], {}
    for j in range(k):
        truth[f"location[{j}]:Intercept"] = law.example[0] + gap * LINES[j, 0]
        truth[f"location[{j}]:t"] = gap * LINES[j, 1]
        if law.scaled:
            truth[f"scale[{j}]:Intercept"] = 2 * np.log(law.example[1])
        if gate and j:
            truth[f"gate[{j}]:Intercept"] = np.log(SHARES[k][j] / SHARES[k][0])
            truth[f"gate[{j}]:z"] = gate * (j == k - 1)
        elif k > 1 and not gate:
            truth[f"proportion[{j}]"] = SHARES[k][j]
    return truth
