"""The data files of a source: each file once, at the version that was listed."""

import glob
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from threading import Lock
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from metrics_core.errors import InvalidData, StorageError
from metrics_core.locations import format_location, resolve_filesystem, translate_io_errors
from metrics_core.sources.directories import (
    Entry,
    expand_glob,
    fetch_entry,
    is_hidden,
    list_recursively,
)
from metrics_core.sources.markers import (
    find_uncommitted_files,
    is_sidecar,
    reject_failed_predictions,
    reject_table_formats,
    reject_unfinished_jobs,
)

NULL_PARTITION_VALUES = ("", "__HIVE_DEFAULT_PARTITION__")
# In order of preference. `fs.ukey` differs between a listing and a request for one file.
_VERSION_KEYS = ("generation", "ETag", "etag", "ctime", "mtime", "modificationTime", "modify")
_LOCAL_READ_LOCK = Lock()


@dataclass(frozen=True)
class File:
    fs: Any
    path: str
    size: int
    options: Any = field(default=None, repr=False)
    version: str | None = None
    is_immutable: bool = False
    """True for a data file of a table format, which needs no version check."""
    configured_names: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The configured spelling of each column that the source's schema spells differently."""

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return self.path if self.local else format_location(self.fs.unstrip_protocol(self.path))

    @property
    def path_without_query(self) -> str:
        return self.path.partition("?")[0] if "://" in self.path else self.path

    @cached_property
    def partitions(self) -> dict[str, str | None]:
        """The `column=value` directories above the file."""
        if "=" not in self.path:
            return {}
        pairs = (name.partition("=") for name in self.path_without_query.split("/")[:-1])
        return {
            unquote(column): None if value in NULL_PARTITION_VALUES else unquote(value)
            for column, equals, value in pairs
            if column and equals
        }

    def open_binary(self) -> IO[bytes]:
        """Open the file with buffering, to be read from start to end."""
        return open(self.path, "rb") if self.local else self.fs.open(self.path, "rb")

    def open_random_access(self) -> Any:
        """Open the file without buffering, so that only the requested ranges are fetched."""
        return pa.OSFile(self.path) if self.local else self.fs.open(self.path, cache_type="none")

    def make_error(self, cause: str, code: str = "unreadable_file") -> InvalidData:
        return InvalidData((code, f"cannot read {self.name}: {cause}"))

    def check_version(self, entry: Entry | None = None) -> None:
        """Raise StorageError unless `entry`, by default the current one, is the listed version."""
        if self.is_immutable:
            return
        try:
            entry = entry or fetch_entry(self.fs, self.path)
            if _get_version(entry) == self.version and entry["size"] in (self.size, None):
                return
        except FileNotFoundError:
            pass
        raise StorageError(
            f"{self.name} changed while it was read. Run again after its writer has finished"
        ) from None

    @contextmanager
    def detect_changes(self, *, on_success: bool = True) -> Iterator[None]:
        """Check the version after the block, also if it fails: a replaced file looks damaged."""
        try:
            yield
        except InvalidData, OSError:
            self.check_version()
            raise
        if on_success:
            self.check_version()


def serialize_local_reads(file: File) -> AbstractContextManager[Any]:
    """Return a lock for a loop over small files like `file`, or no lock if they are remote.

    Each system call releases the GIL. Two threads in such loops would hand it over all the time,
    which is slower than if one reads while the other parses.
    """
    return _LOCAL_READ_LOCK if file.local else nullcontext()


def list_files(locations: Sequence[Any], options: Any) -> list[File]:
    files = [file for location in locations for file in _list_location(location, options)]
    return _deduplicate(files)


def _list_location(location: Any, options: Any) -> list[File]:
    fs, path = resolve_filesystem(location, options)
    with translate_io_errors("list", location, options):
        fs.invalidate_cache()
        entries = _list_data_entries(fs, path)
        # An HTML index gives neither the size nor the version of its links.
        entries = [fetch_entry(fs, e["name"]) if e["size"] is None else e for e in entries]
    if not entries:
        message = (
            f"no data file at {format_location(location)}. "
            "Check the path, and the job that writes it"
        )
        raise InvalidData(("missing_source", message))
    return [File(fs, e["name"], e["size"], options, _get_version(e)) for e in entries]


def _list_data_entries(fs: Any, path: str) -> list[Entry]:
    # In a URL, `?` starts the query.
    is_pattern = glob.has_magic(path.partition("?")[0] if "://" in path else path)
    try:
        entry = fetch_entry(fs, path)
    except FileNotFoundError, NotADirectoryError:
        entry = None
    except PermissionError:
        # S3 denies a request for an absent key if the policy allows listing only by prefix.
        if not is_pattern:
            raise
        entry = None
    if entry and entry["type"] != "directory":
        return [entry]
    markers: list[Entry]
    if entry:
        root, entries, markers = path, list_recursively(fs, path), []
    elif is_pattern:
        root, entries, markers = expand_glob(fs, path)
    else:
        root, entries, markers = path, [], []
    paths = {each["name"] for each in (*entries, *markers)}
    reject_table_formats(fs, root, paths)
    reject_unfinished_jobs(root, paths)
    reject_failed_predictions(entries)
    excluded = find_uncommitted_files(fs, paths) | set(filter(is_sidecar, paths))
    return [
        each
        for each in sorted(entries, key=lambda each: each["name"])
        if each["name"] not in excluded and not is_hidden(each["name"].removeprefix(root))
    ]


def _get_version(entry: Entry) -> str | None:
    for key in _VERSION_KEYS:
        if version := entry.get(key):
            return str(version).strip('"')
    return None


def _deduplicate(files: list[File]) -> list[File]:
    """Keep one path to each file: the one that gives the most partition columns."""
    resolve_directory = cache(os.path.realpath)

    def get_identity(file: File) -> tuple[Any, ...]:
        if not file.local:
            return type(file.fs), file.path, file.version or id(file.fs)
        if os.path.islink(file.path):
            return posixpath.split(os.path.realpath(file.path))
        directory, name = posixpath.split(file.path)
        return resolve_directory(directory), name

    unique: dict[tuple[Any, ...], File] = {}
    for file in files:
        identity = get_identity(file)
        other = unique.setdefault(identity, file)
        if other is file or file.partitions.items() <= other.partitions.items():
            continue
        if not other.partitions.items() <= file.partitions.items():
            message = (
                f"{other.name} and {file.name} are the same file in different partitions. "
                "Remove the symlink, or select one partition in `source`"
            )
            raise InvalidData(("unreadable_file", message))
        unique[identity] = file
    return list(unique.values())
