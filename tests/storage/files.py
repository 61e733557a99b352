"""Data for saved models, and ways to alter a file that leave its checksum right."""

import copy
import hashlib
import io
import json
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import estimix as ex

FOLDER = Path(__file__).parent


def patients(n=240, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "w": rng.uniform(0.5, 2, n),
            "count": rng.integers(0, 4, n),
            "g": rng.permutation(np.resize(["north", "south", "east"], n)),
            "site": rng.permutation(np.arange(n) % 12),
            "flag": rng.random(n) < 0.4,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, n), "D"),
            "ward": [f"WARD-{at % 30:03d}" for at in range(n)],
        },
        index=pd.Index([f"PATIENT-{at:06d}" for at in range(n)], name="id"),
    )
    data["e"] = data.z + data.w + rng.normal(size=n)
    return data.assign(y=np.sin(data.x) + data.e + (data.g == "east") + data.site / 6 + rng.normal(size=n))


def unpacked(path):
    """The document, with its arrays in place."""
    with zipfile.ZipFile(path) as archive:

        def with_array(fields):
            return np.load(io.BytesIO(archive.read(fields["$array"]))) if "$array" in fields else fields

        return json.loads(archive.read("model.json"), object_hook=with_array)


def sealed(members, compression=zipfile.ZIP_STORED):
    """The bytes of a zip of these members, written as docs/file-format.md says."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.comment = bytes(64)
        for name, content in members.items():
            archive.writestr(name, content)
    body = buffer.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


def packed(tree):
    members = {}

    def name_of(array):
        np.save(buffer := io.BytesIO(), array)
        members[name := f"{len(members)}.npy"] = buffer.getvalue()
        return {"$array": name}

    document = json.dumps(tree, default=name_of)
    return sealed({"model.json": document, **members})


def places(tree):
    """Every container in the tree, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


ODD = [
    None,
    True,
    False,
    0,
    1,
    -1,
    2,
    7,
    10**9,
    10**400,
    -0.5,
    1e308,
    "nan",
    "inf",
    "",
    "x",
    "**",
    [],
    [0],
    {},
]


def mutated(tree, rng):
    """A copy with one field changed, removed, repeated or replaced by another."""
    tree = copy.deepcopy(tree)
    every = list(places(tree))
    (holder, key), (other, own) = (every[at] for at in rng.integers(len(every), size=2))
    value, way = holder[key], rng.integers(8)
    if way == 0:
        del holder[key]
    elif way == 1:
        holder[key] = copy.deepcopy(other[own])
    elif way < 6 and isinstance(value, np.ndarray) and value.size:
        holder[key] = _mutated_array(value, rng)
    elif way < 6 and isinstance(value, list):
        holder[key] = [value[:-1], value + value[:1], value[::-1], value[1:]][way - 2]
    elif way < 6 and isinstance(value, bool):
        holder[key] = not value
    elif way < 6 and isinstance(value, int | float):
        holder[key] = [value + 1, value - 1, -value, value * 1000][way - 2]
    elif way < 6 and (alike := [each[at] for each, at in every if at == key]):
        holder[key] = copy.deepcopy(alike[rng.integers(len(alike))])
    else:
        holder[key] = ODD[rng.integers(len(ODD))]
    return tree


def _mutated_array(array, rng):
    if (way := rng.integers(10)) < 6:
        return [array[:-1], array[..., :0], array.T, array[None], array[::-1], np.zeros_like(array)][way]
    odd = (
        [np.nan, np.inf, -1, 0, 1e300] if array.dtype.kind == "f" else [-1, 0, 2**31, 2**62, array.max() + 1]
    )
    array.flat[rng.integers(array.size)] = np.array(odd[rng.integers(5)]).astype(array.dtype)
    return array


def hinge(values, at=0.0):
    return np.maximum(values - at, 0)


def new_rows(folder):
    return pd.read_csv(folder / "rows.csv", parse_dates=["day"])


def answers(fit, new):
    """The numbers that a saved model must give in every release."""
    found = {"params": fit.params, "se": fit.se, "conf_int": fit.conf_int()}
    found |= {
        name: getattr(fit, name)
        for name in ("loglik", "r2", "j_stat")
        if hasattr(type(fit), name) or name in vars(fit)
    }
    if hasattr(fit, "predict"):
        found["predict"] = fit.predict(new, interval="confidence")
    if hasattr(fit, "distribution"):
        found["cdf"] = fit.distribution(new).cdf(np.full(len(new), 2.0))
    if hasattr(fit, "components"):
        found |= {"components": fit.components, "limits": fit.predict(new, interval="prediction")}
    if hasattr(fit, "z_scores"):
        found |= {"z_scores": fit.z_scores(new), "centiles": fit.centiles(new)}
    if hasattr(fit, "smooths"):
        found["smooths"] = fit.smooths
        found |= {name: fit.term(name, new) for name in fit.edf.index}
        if fit.model.source.groups is not None:
            found |= {"classify": fit.classify(new), "given": fit.predict(new, given=new)}
    numbers = {name: np.asarray(value, float).tolist() for name, value in found.items()}
    return {"class": type(fit).__name__, "names": list(fit.names), "numbers": numbers}


def try_altered(tree, rng, path, new):
    """Loads and uses a mutated model. Only ValueError may come of it. Returns whether it loaded."""
    path.write_bytes(packed(mutated(tree, rng)))
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = ex.load(path, {"hinge": hinge})
        except ValueError:
            return False
        for use in (str, lambda fit: answers(fit, new), lambda fit: fit.save(path)):
            with suppress(ValueError):
                use(fit)
    return True
