"""Where files are kept: the local disk, or a file system of `pyarrow.fs`."""

import os
import re
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, unquote

import pyarrow as pa

from fastope.errors import InputError

# Chains such as "simplecache::s3://" are URIs too, so that their secrets are hidden.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+)://(.*)", re.DOTALL)
_OPTIONS = re.compile(r"\?(?=\w+=)")
# Secret keys often hold a slash. Only HDFS has a port, which would look like the start of one.
_LOGIN = re.compile(r"[^/]*@|[^/:@]*:[^@]*@")
_SECRET_OPTION = re.compile(r"key|secret|token|sig|password|credential", re.IGNORECASE)


class Entry(NamedTuple):
    path: str
    is_folder: bool
    size: int = 0
    modified: int = 0  # nanoseconds
    is_pipe: bool = False
    is_link: bool = False


class Store(Protocol):
    remote: bool
    secrets: tuple[str, ...]

    def entry(self, path: str) -> Entry | None: ...

    def children(self, folder: str) -> list[str]: ...

    def open(self, path: str) -> pa.NativeFile: ...

    def name(self, path: str) -> str:
        """For messages."""
        ...

    def resolve(self, entry: Entry) -> str:
        """The one path of a file, however it was reached."""
        ...


class LocalStore:
    remote = False
    secrets: tuple[str, ...] = ()

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalStore, ()

    def entry(self, path: str) -> Entry | None:
        try:
            status = os.lstat(path or ".")
            is_link = status.st_mode >> 12 == 0o12
            status = os.stat(path) if is_link else status
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        is_folder, is_file = (status.st_mode >> 12 == kind for kind in (0o04, 0o10))
        is_pipe = not is_folder and not is_file
        return Entry(path, is_folder, status.st_size, status.st_mtime_ns, is_pipe, is_link)

    def children(self, folder: str) -> list[str]:
        return os.listdir(folder or ".")

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(path))

    def name(self, path: str) -> str:
        return path

    def resolve(self, entry: Entry) -> str:
        """As os.path.realpath, which is too slow to call for each of many files."""
        folder, slash, name = entry.path.rpartition("/")
        if entry.is_link or name in ("", ".", ".."):
            return os.path.realpath(entry.path)
        if (above := self._folders.get(folder + slash)) is None:
            above = self._folders[folder + slash] = os.path.realpath(folder + slash)
        resolved = child_path(above, name)
        if entry.is_folder:
            self._folders[entry.path + "/"] = resolved
        return resolved


class ArrowStore:
    remote = True

    def __init__(self, filesystem: Any, prefix: str, secrets: tuple[str, ...] = ()) -> None:
        self.filesystem, self.prefix, self.secrets = filesystem, prefix, secrets
        self._listed: dict[str, Entry] = {}  # a listing tells sizes: ask for none twice

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowStore, (self.filesystem, self.prefix, self.secrets)

    def entry(self, path: str) -> Entry | None:
        return self._listed.get(path) or _entry(path, self.filesystem.get_file_info(path))

    def children(self, folder: str) -> list[str]:
        from pyarrow.fs import FileSelector

        names = []
        for info in self.filesystem.get_file_info(FileSelector(folder)):
            if entry := _entry(child_path(folder, info.base_name), info):
                self._listed[entry.path] = entry
                names.append(info.base_name)
        return names

    def open(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(path)

    def name(self, path: str) -> str:
        return self.prefix + path

    def resolve(self, entry: Entry) -> str:
        return entry.path


def child_path(folder: str, name: str) -> str:
    return folder + name if not folder or folder.endswith("/") else f"{folder}/{name}"


def public_name(text: str) -> str:
    """A path as it is, or a URI without its login and options."""
    uri = _URI.fullmatch(text)
    if not uri:
        return text
    rest = _OPTIONS.split(uri[2], maxsplit=1)[0]
    login = _LOGIN.match(rest.partition("/")[0] if uri[1] in ("hdfs", "viewfs") else rest)
    return f"{uri[1]}://{rest[login.end() :] if login else rest}"


def locate(text: str, filesystem: Any, local: LocalStore) -> tuple[Store, str]:
    """The store that a path or URI names, and the path within it."""
    uri = _URI.fullmatch(text)
    if filesystem is not None:
        path = public_name(text).partition("://")[2] if uri else text
        return _given_store(filesystem, path, local)
    if not uri:
        return local, os.path.expanduser(text).replace(os.sep, "/")
    if uri[1] == "file":
        return local, unquote(uri[2].removeprefix("localhost"))
    return _uri_store(text, uri[1], uri[2])


class reading:
    """Turns a failure to read `name` into an InputError that shows no secret."""

    def __init__(self, name: str, secrets: tuple[str, ...] = ()) -> None:
        self._name, self._secrets = name, secrets

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or isinstance(error, MemoryError):
            return
        if isinstance(error, (OSError, pa.ArrowException, UnicodeError)):
            raise InputError(f"Cannot read {self._name}: {self._reason(error)}") from None

    def _reason(self, error: Exception) -> str:
        if number := getattr(error, "errno", None):
            return f"{os.strerror(number)}."
        reason = str(error).strip().rstrip(".")
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        reason = "".join(c if c.isprintable() else " " for c in reason[:600])
        hint = " The file may be truncated, corrupt or in another format."
        return f"{reason}.{'' if 'AWS Error' in reason else hint}"


def _entry(path: str, info: Any) -> Entry | None:
    if info.type.name == "NotFound":
        return None
    return Entry(path, info.type.name == "Directory", info.size or 0, info.mtime_ns or 0)


def _given_store(filesystem: Any, path: str, local: LocalStore) -> tuple[Store, str]:
    from pyarrow import fs

    if hasattr(filesystem, "cat_file"):
        protocol = filesystem.protocol
        scheme = protocol if isinstance(protocol, str) else protocol[0]
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    elif isinstance(filesystem, fs.SubTreeFileSystem):
        return _given_store(filesystem.base_fs, filesystem.base_path + path.lstrip("/"), local)
    elif isinstance(filesystem, fs.FileSystem):
        scheme = filesystem.type_name
    else:
        raise InputError(
            f"filesystem must come from pyarrow.fs or fsspec, not be a {type(filesystem).__name__}."
        )
    if scheme in ("local", "file"):
        return local, path
    return ArrowStore(filesystem, _prefix(scheme), _keys_of(filesystem)), path.rstrip("/")


def _uri_store(text: str, scheme: str, rest: str) -> tuple[Store, str]:
    from pyarrow.fs import FileSystem

    name = public_name(text)
    address, *options = _OPTIONS.split(rest, maxsplit=1)
    login = address.removesuffix(name.partition("://")[2])
    host, _, key = address.removeprefix(login).partition("/")
    query = "".join(f"?{option}" for option in options)
    scheme = "s3" if scheme in ("s3a", "s3n") else scheme
    try:
        # The key stays out of it: Arrow would unquote it, and refuse wildcards and spaces.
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
    secrets = _secrets_in(login, query) + _keys_of(filesystem)
    return ArrowStore(filesystem, prefix, secrets), child_path(root, key).rstrip("/")


def _quoted(login: str) -> str:
    return quote(unquote(login[:-1]), safe=":") + "@" if login else ""


def _prefix(scheme: str) -> str:
    return f"{'gs' if scheme == 'gcs' else scheme}://"


def _secrets_in(login: str, query: str) -> tuple[str, ...]:
    pairs = [option.partition("=") for option in query[1:].split("&")]
    found = login.rstrip("@").split(":", 1) if ":" in login else []
    found += [value for key, _, value in pairs if _SECRET_OPTION.search(key)]
    return tuple(form for secret in found if secret for form in (secret, unquote(secret)))


def _keys_of(filesystem: Any) -> tuple[str, ...]:
    """The keys that an S3, GCS or Azure file system was made with: a server may echo them."""
    if filesystem.type_name not in ("s3", "gcs", "abfs"):
        return ()
    options = filesystem.__reduce__()[1][0]
    return tuple(v for k, v in options.items() if _SECRET_OPTION.search(k) and v and type(v) is str)
