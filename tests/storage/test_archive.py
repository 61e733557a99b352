"""A file is written whole or not at all, and one that is not as it was written is refused."""

import json
import os
import pickle
import zipfile

import numpy as np
import pytest

import estimix as ex
from estimix.storage import archive
from tests.storage.files import packed, sealed, unpacked

FIT = ex.ols("mpg ~ hp", ex.datasets.mtcars()).delta(lambda p: p[1])


@pytest.fixture
def path(tmp_path):
    FIT.save(tmp_path / "model")
    return tmp_path / "model"


def members_of(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def refused(path, content, words):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"^Cannot load .*({words})"):
        ex.load(path)


def test_the_file_is_json_and_plain_arrays_as_documented(path):
    document = unpacked(path)
    assert (document["format"], document["version"], document["kind"]) == ("estimix", 1, "delta")
    assert document["estimates"].tolist() == FIT.estimates.tolist()
    path.write_bytes(packed(document))
    assert str(ex.load(str(path))) == str(FIT)


def test_a_cut_or_a_changed_bit_anywhere_is_refused(path):
    content = path.read_bytes()
    for at in range(0, len(content), 3):
        refused(path, content[:at], "cut short")
        refused(path, content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :], "")
    refused(path, content + b"\0", "damaged")


def test_a_newer_file_is_named_as_such_whatever_else_has_changed(path):
    document = json.dumps({"format": "estimix", "version": 2, "new": []})
    refused(
        path, sealed({"model.json": document, "other": "x"})[:-1] + b"!", "version 2, from a newer estimix"
    )
    refused(path, packed({"format": "estimix", "version": 1, "kind": "forest"}), "newer estimix")


def test_other_files_are_refused(path):
    refused(path, pickle.dumps(FIT), "pickle")
    refused(path, b"a,b\n1,2\n", "not a saved model")
    refused(path, sealed({"model.json": "[]"}), "not a saved model")
    with pytest.raises(ValueError, match="not an ordinary file"):
        ex.load(path.parent)
    with pytest.raises(FileNotFoundError):
        ex.load(path.with_name("absent"))
    with pytest.raises(TypeError, match="path must be"):
        ex.load(0)


def header(descr, shape):
    text = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text


def test_oversized_files_are_refused(path):
    members = members_of(path)
    for changed, words in [
        ({"0.npy": header("<f8", (10**9, 10**9))}, "does not hold"),
        ({"0.npy": header("<f8", (0, 10**9, 10**9, 10**9))}, "does not hold"),
        ({"0.npy": header("|O", (1,)) + pickle.dumps([1])}, "plain numbers"),
        ({"model.json": "[" * 10**5 + "]" * 10**5}, "nested too deeply"),
        (
            {"model.json": members["model.json"][:-1] + b', "a": ' + b"[" * 300 + b"]" * 300 + b"}"},
            "too deeply",
        ),
        ({"model.json": bytes(archive.MAX_DOCUMENT_BYTES + 1)}, "too large"),
        ({"model.json": members["model.json"].replace(b"1.npy", b"0.npy")}, "used twice"),
        ({f"{at}" * 9000: "" for at in range(100)}, "too large"),
        ({"extra": ""}, "no field uses"),
    ]:
        refused(path, sealed(members | changed), words)
    refused(path, sealed(members | {"0.npy": bytes(10**6)}, zipfile.ZIP_DEFLATED), "compressed")


def test_the_size_limit_binds_on_both_sides(path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_FILE_BYTES", 500)
    refused(path, path.read_bytes(), "too large")
    with pytest.raises(ValueError, match="too large to save"):
        FIT.save(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(*args, **options):
        raise OSError("No space left on device")

    content = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match="No space"):
        FIT.save(path)
    assert path.read_bytes() == content
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="modes and links differ on Windows")
def test_saving_over_a_file_keeps_its_mode_and_its_links(path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    FIT.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        FIT.save(path.parent / "absent" / "model")
