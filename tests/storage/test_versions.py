"""Files of every version open, and give the answers that they gave when written. Never regenerate them."""

import json

import numpy as np
import pytest

import estimix as ex
from estimix.loading import READERS
from estimix.storage.archive import VERSION
from tests.storage.files import FOLDER, answers, hinge, new_rows, try_altered, unpacked

MODELS = sorted(FOLDER.glob("version-*/*.estimix"))
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")


def test_every_version_and_kind_has_a_file():
    documents = list(map(unpacked, MODELS))
    assert {each["version"] for each in documents} == set(range(1, VERSION + 1))
    assert {each["kind"] for each in documents} == set(READERS)


@each_model
def test_an_old_file_gives_its_answers(path):
    fit = ex.load(path, {"hinge": hinge})
    found, expected = answers(fit, new_rows(path.parent)), json.loads(path.with_suffix(".json").read_bytes())
    assert (found["class"], found["names"]) == (expected["class"], expected["names"])
    for name, numbers in expected["numbers"].items():
        np.testing.assert_allclose(found["numbers"][name], numbers, rtol=1e-7, atol=1e-10, err_msg=name)
    assert fit.summary().to_frame().index.tolist() == expected["names"]


@each_model
def test_an_altered_file_with_a_right_checksum_raises_only_value_errors(path, tmp_path):
    tree, new, rng = unpacked(path), new_rows(path.parent), np.random.default_rng(0)
    loaded = [try_altered(tree, rng, tmp_path / "model", new) for _ in range(12)]
    assert not all(loaded)
