"""Where files are kept: the local disk, or a file system of `pyarrow.fs`."""

import os
import stat
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from fastope.errors import InputError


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
            is_link = stat.S_ISLNK(status.st_mode)
            status = os.stat(path) if is_link else status
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        is_folder = stat.S_ISDIR(status.st_mode)
        is_pipe = not is_folder and not stat.S_ISREG(status.st_mode)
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


class reading:
    """Turns a failure to read `name` into an InputError that shows no secret."""

    def __init__(self, name: str, secrets: tuple[str, ...] = ()) -> None:
        self._name, self._secrets = name, secrets

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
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
