"""Where files are kept: the local disk, or a file system of `pyarrow.fs` or fsspec."""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa

# Where fsspec's file systems keep a file's time, and a tag that changes with its content.
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")
_TAG_KEYS = ("ETag", "etag", "generation")


class Version(NamedTuple):
    """What changes when a file is rewritten or replaced."""

    size: int
    stamp: object  # its time, or the store's tag for its content
    inode: int = 0


class Entry(NamedTuple):
    path: str
    is_folder: bool
    size: int = 0
    modified: int = 0  # nanoseconds
    is_pipe: bool = False
    is_link: bool = False
    inode: int = 0
    # The device and inode, if the file has several names.
    hard_link: tuple[int, int] | None = None


class Store(ABC):
    remote = False
    prefix = ""  # before a path, in a file's name
    secrets: tuple[str, ...] = ()

    @abstractmethod
    def entry(self, path: str) -> Entry | None: ...

    @abstractmethod
    def children(self, folder: str) -> list[str]: ...

    @abstractmethod
    def open(self, path: str) -> pa.NativeFile: ...

    @abstractmethod
    def version(self, path: str) -> Version | None:
        """As the file is now, whatever was listed. None if it is gone."""

    def name(self, path: str) -> str:
        return self.prefix + path

    def resolve(self, entry: Entry) -> str:
        """The one path of a file, however it was reached."""
        return entry.path


class LocalStore(Store):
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
        size, modified, inode = status.st_size, status.st_mtime_ns, status.st_ino
        hard_link = (status.st_dev, inode) if status.st_nlink > 1 and inode else None
        return Entry(path, is_folder, size, modified, is_pipe, is_link, inode, hard_link)

    def version(self, path: str) -> Version | None:
        entry = self.entry(path)
        return Version(entry.size, entry.modified, entry.inode) if entry else None

    def children(self, folder: str) -> list[str]:
        return os.listdir(folder or ".")

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(path))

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


class ArrowStore(Store):
    remote = True

    def __init__(self, filesystem: Any, prefix: str, secrets: tuple[str, ...] = ()) -> None:
        self.filesystem, self.prefix, self.secrets = filesystem, prefix, secrets
        self._listed: dict[str, Entry] = {}  # a listing tells sizes: ask for none twice
        self._listed_folders: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.filesystem, self.prefix, self.secrets)

    def entry(self, path: str) -> Entry | None:
        if path.rpartition("/")[0] in self._listed_folders:
            return self._listed.get(path)
        return self._listed.get(path) or self._look_up(path)

    def children(self, folder: str) -> list[str]:
        entries = {entry.path: entry for entry in self._list(folder)}
        self._listed |= entries
        self._listed_folders.add(folder)
        return [path.rpartition("/")[2] for path in entries]

    def open(self, path: str) -> pa.NativeFile:
        return self.filesystem.open_input_file(path)

    def version(self, path: str) -> Version | None:
        try:
            with self.open(path) as stream:
                size, tag = stream.size(), stream.metadata().get("ETag")
        except FileNotFoundError:
            return None
        # S3 keeps times to the second only.
        return Version(size, tag or self.filesystem.get_file_info(path).mtime_ns)

    def _look_up(self, path: str) -> Entry | None:
        info = self.filesystem.get_file_info(path)
        return None if info.type.name == "NotFound" else _arrow_entry(path, info)

    def _list(self, folder: str) -> Iterator[Entry]:
        from pyarrow.fs import FileSelector

        for info in self.filesystem.get_file_info(FileSelector(folder)):
            yield _arrow_entry(child_path(folder, info.base_name), info)


class FsspecStore(ArrowStore):
    """Arrow's own adapter would trust fsspec's cached listings, and miss most stores' times."""

    def open(self, path: str) -> pa.NativeFile:
        # By default each read would fetch the next 50 MB too.
        return pa.PythonFile(self.filesystem.open(path, "rb", cache_type="none"), "r")

    def version(self, path: str) -> Version | None:
        if (info := self._info(path)) is None:
            return None
        return Version(info["size"], str([info.get(key) for key in _TAG_KEYS + _TIME_KEYS]))

    def _look_up(self, path: str) -> Entry | None:
        info = self._info(path)
        return None if info is None else _fsspec_entry(path, info)

    def _list(self, folder: str) -> Iterator[Entry]:
        self.filesystem.invalidate_cache(folder)
        for info in self.filesystem.ls(folder, detail=True):
            path = info["name"].strip("/")
            if path != folder.strip("/"):  # S3 lists a folder's own marker
                yield _fsspec_entry(child_path(folder, path.rpartition("/")[2]), info)

    def _info(self, path: str) -> dict[str, Any] | None:
        self.filesystem.invalidate_cache(path)
        try:
            return self.filesystem.info(path)
        except FileNotFoundError:
            return None


def _arrow_entry(path: str, info: Any) -> Entry:
    return Entry(path, info.type.name == "Directory", info.size or 0, info.mtime_ns or 0)


def _fsspec_entry(path: str, info: dict[str, Any]) -> Entry:
    time = next(filter(None, map(info.get, _TIME_KEYS)), 0)
    seconds = time.timestamp() if isinstance(time, datetime) else time
    modified = int(seconds * 10**9) if isinstance(seconds, int | float) else 0
    return Entry(path, info["type"] == "directory", info.get("size") or 0, modified)


def child_path(folder: str, name: str) -> str:
    return folder + name if not folder or folder.endswith("/") else f"{folder}/{name}"
