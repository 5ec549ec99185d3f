"""From paths and URIs to stores, keeping credentials out of every name."""

import os
import re
import sys
from collections.abc import Mapping
from itertools import chain
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from fastope.errors import InputError
from fastope.logs.files.stores import ArrowStore, FsspecStore, LocalStore, Store, child_path

# Chains such as "simplecache::s3://" are URIs too. So are s3:/ as pathlib leaves it, and
# file:/ as Hadoop writes it.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+):(?://|(?<=s3:)/|(?<=file:)(?=/))(.*)", re.DOTALL)
_OPTIONS = re.compile(r"\?(?=\w+=)")
# Secret keys often hold a slash. Only HDFS has a port, which would look like the start of one.
_LOGIN = re.compile(r"[^/]*@|[^/:@]*:[^@]*@")
_SECRET_OPTION = re.compile(r"key|secret|token|sig|password|credential", re.IGNORECASE)


def public_name(text: str) -> str:
    """A path as it is, or a URI without its login and options."""
    uri = _URI.fullmatch(text)
    if not uri:
        return text
    rest = _OPTIONS.split(uri[2], maxsplit=1)[0]
    login = _LOGIN.match(rest.partition("/")[0] if uri[1] in ("hdfs", "viewfs") else rest)
    return f"{uri[1]}://{rest[login.end() :] if login else rest}"


class Locator:
    """Finds the store that a path or URI names, and the path within it. Each is opened once."""

    def __init__(self, filesystem: Any = None) -> None:
        self._local = LocalStore()
        self._given = None if filesystem is None else _given_store(filesystem, self._local)
        self._buckets: dict[tuple[str, ...], tuple[Store, str]] = {}

    def locate(self, text: str) -> tuple[Store, str]:
        uri = _URI.fullmatch(text)
        if self._given:
            store, root = self._given
            path = public_name(text).partition("://")[2] if uri else text
            path = child_path(root, path.lstrip("/")) if root else path
            return store, path.rstrip("/")
        if not uri:
            return self._local, os.path.expanduser(text).replace(os.sep, "/")
        if uri[1] == "file":
            return self._local, _local_path(uri[2])
        return self._locate_remote(public_name(text), uri[1], uri[2])

    def _locate_remote(self, name: str, scheme: str, rest: str) -> tuple[Store, str]:
        address, *options = _OPTIONS.split(rest, maxsplit=1)
        login = address.removesuffix(name.partition("://")[2])
        # The key is kept from Arrow, which would unquote it, and refuse wildcards and spaces.
        host, _, key = address.removeprefix(login).partition("/")
        scheme = "s3" if scheme in ("s3a", "s3n") else scheme
        bucket = scheme, login, host, "".join(f"?{option}" for option in options)
        if bucket not in self._buckets:
            self._buckets[bucket] = _open_bucket(name, *bucket)
        store, root = self._buckets[bucket]
        return store, child_path(root, key).rstrip("/")


def _local_path(rest: str) -> str:
    """The path of a file URI. On Windows, the slash before a drive is no part of it."""
    path = unquote(rest.removeprefix("localhost"))
    return path[1:] if sys.platform == "win32" and re.match("/[A-Za-z]:", path) else path


def _given_store(filesystem: Any, local: LocalStore) -> tuple[Store, str]:
    """The store, and the folder that paths start from."""
    from pyarrow import fs

    store: Store
    if isinstance(filesystem, fs.SubTreeFileSystem):
        store, root = _given_store(filesystem.base_fs, local)
        return store, child_path(root, filesystem.base_path)
    if isinstance(filesystem, fs.PyFileSystem) and isinstance(filesystem.handler, fs.FSSpecHandler):
        filesystem = filesystem.handler.fs
    if isinstance(filesystem, fs.FileSystem):
        scheme = filesystem.type_name
        store = ArrowStore(filesystem, _prefix(scheme))
    elif hasattr(filesystem, "cat_file"):
        protocol = filesystem.protocol
        scheme = protocol if isinstance(protocol, str) else protocol[0]
        store = FsspecStore(filesystem, _prefix(scheme), _secrets_among(filesystem.storage_options))
    else:
        raise InputError(
            f"filesystem must come from pyarrow.fs or fsspec, not be a {type(filesystem).__name__}."
        )
    return local if scheme in ("local", "file") else store, ""


def _open_bucket(name: str, scheme: str, login: str, host: str, query: str) -> tuple[Store, str]:
    from pyarrow.fs import FileSystem

    try:
        filesystem, root = FileSystem.from_uri(f"{scheme}://{_quoted(login)}{host}/{query}")
    except (OSError, ImportError, ValueError, pa.ArrowException) as error:
        # Arrow quotes the URI, or pieces of it.
        reason = "" if login or query else f" ({error})"
        raise InputError(
            f"Cannot open {name}{reason}. Check the scheme, the bucket and any options, or "
            "pass filesystem=."
        ) from None
    # Arrow's paths start with the bucket, or else the host is part of the file system.
    prefix = _prefix(scheme) + ("" if root.strip("/") == host else host + "/" * (root[:1] != "/"))
    return ArrowStore(filesystem, prefix, _secrets_in(login, query)), root


def _quoted(login: str) -> str:
    return quote(unquote(login[:-1]), safe=":") + "@" if login else ""


def _prefix(scheme: str) -> str:
    return f"{'gs' if scheme == 'gcs' else scheme}://"


def _secrets_in(login: str, query: str) -> tuple[str, ...]:
    pairs = [option.partition("=") for option in query[1:].split("&")]
    found = login.rstrip("@").split(":", 1) if ":" in login else []
    found += [value for key, _, value in pairs if _SECRET_OPTION.search(key)]
    return tuple(form for secret in found if secret for form in (secret, unquote(secret)))


def _secrets_among(options: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that an fsspec file system was made with: a server may echo them."""
    nested = (_secrets_among(value) for value in options.values() if isinstance(value, Mapping))
    own = (v for k, v in options.items() if _SECRET_OPTION.search(k) and v and isinstance(v, str))
    return (*own, *chain.from_iterable(nested))
