"""The container: an uncompressed zip of one JSON document and its arrays, sealed by a checksum.

Nothing is compressed, so no file can ask for more memory than a small multiple of its own size.
"""

import hashlib
import json
import math
import os
import re
import secrets
import shutil
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from estimix.memory import require

FORMAT = "estimix"
VERSION = 1
DOCUMENT = "model.json"

MAX_FILE_BYTES = 2_000_000_000
MAX_DOCUMENT_BYTES = 16_000_000
MAX_ARRAYS = 20_000
MAX_DEPTH = 200

_SEAL = 64  # the zip's comment: the SHA-256, in hexadecimal, of every byte before it
_END = struct.Struct("<4s4H2LH")  # a zip's last record, which gives the size of its directory
_DIRECTORY_ENTRY = 64  # bytes, with one of our names
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}
_HEADER = re.compile(
    rb"\{'descr': '(<f8|<i8|\|b1|\|u1)', 'fortran_order': (True|False), "
    rb"'shape': \(((?:\d{1,10},? ?){0,6})\), \} *\n"
)


class FormatError(ValueError):
    """A file is not a saved model that this release can read."""


def write(path: str | os.PathLike[str], content: Mapping[str, Any]) -> None:
    """Store a tree of dicts, lists, text, numbers and arrays. A failure leaves any old file as it was."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {os.fspath(path)!r}, which is not an ordinary file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)!r}: its folder does not exist.")
    arrays: list[np.ndarray] = []
    tree = _plain({"format": FORMAT, "version": VERSION, **content}, arrays, 0)
    document = json.dumps(tree, allow_nan=False).encode()
    _check_size(len(document), MAX_DOCUMENT_BYTES, "bytes of names and text")
    _check_size(len(arrays), MAX_ARRAYS, "arrays")
    _check_size(len(document) + sum(each.nbytes + 512 for each in arrays), MAX_FILE_BYTES, "bytes")
    # Not tempfile, whose files only their owner can read.
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "x+b") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            _pack(file, document, arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def as_read(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What reading would give for these fields, so that they can be checked before they are written."""
    return _plain(fields, None, 0)


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise ValueError(f"The model is too large to save: {size:,} {unit}, past the limit of {limit:,}.")


def _plain(value: Any, arrays: list[np.ndarray] | None, depth: int) -> Any:
    """The value as JSON. Its arrays go to the list, if there is one, and leave their names behind."""
    _check_size(depth, MAX_DEPTH, "levels of nesting")
    if isinstance(value, np.generic) and value.dtype.kind in "fiubU":
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in _DTYPES:
        dtype = value.dtype if value.dtype == np.uint8 else _DTYPES[value.dtype.kind]
        if arrays is None:
            return value.astype(dtype, copy=False)
        arrays.append(value.astype(dtype, copy=False))
        return {"$array": f"{len(arrays) - 1}.npy"}
    if isinstance(value, Mapping) and all(isinstance(key, str) and key != "$array" for key in value):
        return {key: _plain(item, arrays, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, arrays, depth + 1) for item in value]
    raise TypeError(f"A {type(value).__name__} cannot be saved: {value!r:.60}")


def _pack(file: IO[bytes], document: bytes, arrays: list[np.ndarray]) -> None:
    # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = bytes(_SEAL)
        archive.writestr(zipfile.ZipInfo(DOCUMENT), document)
        for position, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{position}.npy"), "w") as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
    seal = _checksum(file, file.seek(0, os.SEEK_END) - _SEAL)
    file.write(seal)


def _checksum(file: IO[bytes], length: int) -> bytes:
    """Of the first bytes. It leaves the file just past them."""
    digest = hashlib.sha256()
    file.seek(0)
    while chunk := file.read(min(length - file.tell(), 1 << 20)):
        digest.update(chunk)
    return digest.hexdigest().encode()


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The tree that `write` was given, with its format and version. Its fields are not yet checked."""
    if Path(path).exists() and not Path(path).is_file():
        raise FormatError("it is not an ordinary file.")
    with open(path, "rb") as file:
        size = _check_ends(file)
        try:
            with zipfile.ZipFile(file) as archive:
                members = _members(archive, size)
                tree = _document(archive, members.pop(DOCUMENT))
                if _checksum(file, size - _SEAL) != file.read():
                    raise FormatError("it was altered or damaged after saving: its checksum does not match.")
                require(size // 4, "The saved model", "Load it on a larger machine.")
                tree = _with_arrays(tree, archive, members, 0)
        except (zipfile.BadZipFile, EOFError, NotImplementedError, UnicodeError) as error:
            raise FormatError(f"it was altered or damaged after saving ({error!s:.100}).") from None
    if members:
        raise FormatError(f"it was altered: it holds {next(iter(members))!r:.60}, which no field uses.")
    return tree


def _check_ends(file: IO[bytes]) -> int:
    """The file's size, once its first and last bytes show a whole zip with a short directory."""
    start, size = file.read(4), file.seek(0, os.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise FormatError(f"it is too large: {size:,} bytes, past the limit of {MAX_FILE_BYTES:,}.")
    if start.startswith(b"\x80"):
        raise FormatError("it is not a saved model, but looks like a pickle, which could run code.")
    if not b"PK\3\4".startswith(start):
        raise FormatError("it is not a saved model.")
    file.seek(max(size - 4 * _SEAL, 0))
    tail = file.read()
    at = tail.rfind(b"PK\5\6")
    if at < 0 or len(tail) < at + _END.size or len(tail) != at + _END.size + _END.unpack_from(tail, at)[7]:
        raise FormatError("it is cut short or damaged: it does not end as a saved model does.")
    is_zip64 = tail[:at][-20:].startswith(b"PK\6\7")
    if is_zip64 or _END.unpack_from(tail, at)[5] > _DIRECTORY_ENTRY * MAX_ARRAYS:
        raise FormatError(f"it is damaged or too large: it lists more than {MAX_ARRAYS:,} arrays.")
    return size


def _members(archive: zipfile.ZipFile, size: int) -> dict[str, zipfile.ZipInfo]:
    listed = archive.infolist()
    members = {member.filename: member for member in listed}
    if DOCUMENT not in members:
        raise FormatError(f"it is damaged, or not a saved model: it holds no {DOCUMENT}.")
    if members[DOCUMENT].file_size > MAX_DOCUMENT_BYTES:
        raise FormatError(f"it is too large: {DOCUMENT} is past the limit of {MAX_DOCUMENT_BYTES:,} bytes.")
    if sum(member.compress_size for member in listed) > size or len(members) < len(listed):
        raise FormatError("it was altered or damaged after saving: its members overlap.")
    return members


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    is_plain = member.compress_type == zipfile.ZIP_STORED and member.file_size == member.compress_size
    if not is_plain or member.flag_bits & 1 or not 0 <= member.header_offset <= MAX_FILE_BYTES:
        raise FormatError("it was altered or damaged after saving: a member is compressed or misplaced.")
    return archive.open(member)


def _document(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> dict[str, Any]:
    """The JSON. Its version is read before all else, since a later one may be laid out differently."""
    with _open(archive, member) as stream:
        text = stream.read()
    try:
        tree = json.loads(text)
    except (ValueError, RecursionError):
        raise FormatError(f"it was altered: {DOCUMENT} is not valid JSON, or is nested too deeply.") from None
    if not isinstance(tree, dict) or tree.get("format") != FORMAT:
        raise FormatError("it is not a saved model.")
    if type(version := tree.get("version")) is not int or version < 1:
        raise FormatError(f"it was altered: its version is {version!r:.40}.")
    if version > VERSION:
        raise FormatError(
            f"it has format version {version!s:.20}, from a newer estimix. This release reads up to version "
            f"{VERSION}: upgrade estimix."
        )
    return tree


def _with_arrays(value: Any, archive: zipfile.ZipFile, unused: dict[str, zipfile.ZipInfo], depth: int) -> Any:
    if not isinstance(value, dict | list):
        return value
    if depth > MAX_DEPTH:
        raise FormatError(f"it was altered: {DOCUMENT} is nested too deeply.")
    if isinstance(value, list):
        return [_with_arrays(item, archive, unused, depth + 1) for item in value]
    if "$array" not in value:
        return {key: _with_arrays(item, archive, unused, depth + 1) for key, item in value.items()}
    if not isinstance(name := value["$array"], str) or name not in unused:
        raise FormatError(f"it was altered: the array {name!r:.60} is missing, or is used twice.")
    with _open(archive, unused.pop(name)) as stream:
        return _array(stream.read(), name)


def _array(data: bytes, name: str) -> np.ndarray:
    """Not ``np.load``, which allocates whatever the header asks for."""
    start = 10 + int.from_bytes(data[8:10], "little")
    header = _HEADER.fullmatch(data[10:start]) if data.startswith(b"\x93NUMPY\1\0") else None
    if header is None:
        raise FormatError(f"it was altered: {name!r:.60} is not an array of plain numbers.")
    dtype, shape = np.dtype(header[1].decode()), [int(size) for size in re.findall(rb"\d+", header[3])]
    # An empty array costs no bytes, however long its other axes are.
    is_bounded = math.prod(filter(None, shape)) <= MAX_FILE_BYTES
    if not is_bounded or math.prod(shape) * dtype.itemsize != len(data) - start:
        raise FormatError(
            f"it was altered: {name!r:.60} does not hold the {tuple(shape)} values it declares."
        )
    flat = np.frombuffer(data, dtype, offset=start)
    flat = flat.view(np.uint8) != 0 if dtype.kind == "b" else flat.astype(dtype.newbyteorder("="))
    return flat.reshape(shape, order="F" if header[2] == b"True" else "C")
