"""Saved files: written atomically, versioned, and read without pickle.

A saved file is a zip archive of `header.json` and one `.npy` member for each array.
"""

import json
import math
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TypeGuard

import numpy as np

from fastope.errors import InputError

FilePath = str | os.PathLike[str]

MAX_UNPACKED_BYTES = 6 * 2**30
MAX_HEADER_BYTES = 2**27
_HEADER = "header.json"
_NPY_HEADER_BYTES = 2**8  # at most, for an array of a few dimensions
_CHUNK_BYTES = 2**22
# What zipfile, json and NumPy raise on damaged bytes, and a reader on a header of the wrong shape.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def is_path(value: object) -> TypeGuard[FilePath]:
    return isinstance(value, str | os.PathLike)


def check_output(path: FilePath, kind: str) -> None:
    """Refuse a path that cannot be written, or whose file of another kind would be lost.

    A kind is "log", "web page", or that of a saved file, such as "summary".
    """
    local = Path(path).expanduser()
    if os.fspath(path).endswith(("/", os.sep)) or local.is_dir():
        raise InputError(f"Cannot write {path}: that names a folder, not a file.")
    if not local.resolve().parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {local.parent}.")
    if not (local.is_file() and local.stat().st_size):
        return
    same = {"log": not is_archive(local), "web page": local.suffix in (".html", ".htm")}
    if not same.get(kind, is_archive(local, kind) or local.suffix == f".{kind}"):
        raise InputError(f"{path} exists and is not a {kind}. Choose another name, or remove it.")


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block ends without an error."""
    final = Path(path).expanduser().resolve()
    if final.exists() and not final.is_file():
        raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
    temporary = final.with_name(f".{secrets.token_hex(6)}.{final.name[-100:]}")
    try:
        temporary.touch(final.stat().st_mode & 0o777 | 0o600 if final.exists() else 0o666)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_archive(
    path: FilePath,
    kind: str,
    version: int,
    header: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
) -> None:
    check_output(path, kind)
    text = json.dumps({"fastope": kind, "version": version, **header}, allow_nan=False).encode()
    sizes = {f"{name}.npy": array.nbytes + _NPY_HEADER_BYTES for name, array in arrays.items()}
    _check_size(path, sizes | {_HEADER: len(text)})
    with (
        atomic_path(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # `open` gives members a fixed date, so equal contents give equal bytes.
        with archive.open(_HEADER, "w") as member:
            member.write(text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                # NumPy writes any layout in chunks, and only an F-ordered one as such.
                plain = np.asarray(array, order="C") if array.flags.f_contiguous else array
                np.lib.format.write_array(member, plain, (1, 0), allow_pickle=False)


@contextmanager
def read_archive(
    path: FilePath, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """Yield the header and the arrays. A block that trips over them reports a damaged file."""
    try:
        file = Path(path).expanduser().open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    try:
        with file, zipfile.ZipFile(file) as archive:
            members = {member.filename: member for member in archive.infolist()}
            _check_size(path, {name: member.file_size for name, member in members.items()})
            with _open_member(archive, member := members.pop(_HEADER)) as stream:
                header = json.loads(stream.read(member.file_size + 1))
            _check_kind(path, header, kind, version)
            arrays = {
                name.removesuffix(".npy"): _read_array(archive, member)
                for name, member in members.items()
            }
        yield header, arrays
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a fastope {kind} ({error}).") from error


def is_archive(path: FilePath, kind: str = "") -> bool:
    """Whether a local file starts as a saved file does, of any kind unless one is named."""
    local = os.path.expanduser(path)
    try:
        if not os.path.isfile(local):
            return False
        with open(local, "rb", buffering=0) as file:
            signature, data = file.read(30 + len(_HEADER)), file.read(1024)
        if not starts_archive(signature):
            return False
        start = f'{{"fastope": "{kind}'.encode()
        return not kind or zlib.decompressobj(-15).decompress(data, len(start)) == start
    except (OSError, zlib.error):
        return False


def starts_archive(start: bytes) -> bool:
    """Whether these are the first bytes of a zip whose first member is a saved file's header."""
    return start.startswith(b"PK\x03\x04") and start.startswith(_HEADER.encode(), 30)


def _check_size(path: FilePath, sizes: Mapping[str, int]) -> None:
    if sum(sizes.values()) > MAX_UNPACKED_BYTES or sizes[_HEADER] > MAX_HEADER_BYTES:
        raise InputError(
            f"{path} unpacks to {sum(sizes.values()):,} bytes. The limit for a saved file is "
            f"{MAX_UNPACKED_BYTES:,}, of which {MAX_HEADER_BYTES:,} for its header."
        )


def _check_kind(path: FilePath, header: Mapping[str, Any], kind: str, version: int) -> None:
    if header["fastope"] != kind:
        raise InputError(f"{path} holds a {header['fastope']}, not a {kind}.")
    if header["version"] not in range(1, version + 1):
        raise InputError(
            f"{path} has {kind} format version {header['version']!r}, and this fastope reads up "
            f"to version {version}. Upgrade fastope."
        )


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # Only deflate lets zipfile stop at the declared size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("unknown compression")
    return archive.open(member)


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """np.load would first allocate whatever shape the member claims."""
    with _open_member(archive, member) as stream:
        np.lib.format.read_magic(stream)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        if fortran or dtype.kind not in "biuf":
            raise ValueError("an array that is not plain numbers")
        size = member.file_size - stream.tell()
        if math.prod(shape) * dtype.itemsize != size:
            raise ValueError("an array whose shape does not fit its bytes")
        data = np.empty(size, np.uint8)
        for start in range(0, size, _CHUNK_BYTES):
            data.data[start : start + _CHUNK_BYTES] = stream.read(_CHUNK_BYTES)
    return data.view(dtype).reshape(shape)
