"""Lists directories and expands globs, and raises if a directory cannot be listed.

fsspec's `find` and `glob` omit such a directory, and its local `ls` omits a broken symlink.
"""

import errno
import glob
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from stat import S_ISDIR
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from metrics_core.locations.filesystem import is_s3

# An fsspec listing entry: `name`, `type`, `size` and fields that identify a version.
type Entry = dict[str, Any]

_MAX_CONCURRENT_REQUESTS = 16
_HIDDEN_SEGMENT = re.compile(r"/[_.][^/=]*/")


def is_hidden(relative_path: str) -> bool:
    """Return whether the path is a marker or checksum, such as _SUCCESS or .part-0.crc."""
    is_marker = relative_path.endswith(("/", "_$folder$", ".crc"))
    return is_marker or bool(_HIDDEN_SEGMENT.search(f"/{relative_path}/"))


def fetch_entry(fs: Any, path: str) -> Entry:
    """Return the current entry of `path`, following symlinks and bypassing the listing cache."""
    if isinstance(fs, LocalFileSystem):
        status = os.stat(path)
        kind = "directory" if S_ISDIR(status.st_mode) else "file"
        # Unlike mtime, ctime cannot be restored by a copy that preserves timestamps.
        return {"name": path, "type": kind, "size": status.st_size, "ctime": status.st_ctime_ns}
    if is_s3(fs):
        return fs.info(path, refresh=True) | {"name": path}
    fs.invalidate_cache(path)
    return fs.info(path) | {"name": path}


def map_requests[T, R](fs: Any, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `request(item)` for each item, concurrently if `fs` supports that."""
    if len(items) < 2 or not fs.async_impl:
        return list(map(request, items))
    pool = ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS)
    try:
        return list(pool.map(request, items))
    finally:
        pool.shutdown(cancel_futures=True)


def list_recursively(fs: Any, directory: str) -> list[Entry]:
    """Return the entries of all files below `directory`."""
    if is_s3(fs):
        # Without `maxdepth`, this is one flat listing, which raises.
        return list(fs.find(directory, detail=True).values())
    files, directories = [], [directory]
    while directories:
        entries = _list_directories(fs, directories, directory)
        files += [entry for entry in entries if entry["type"] != "directory"]
        directories = [entry["name"] for entry in entries if entry["type"] == "directory"]
    _check_symlinks(files, directory)
    return files


def expand_glob(fs: Any, pattern: str) -> tuple[str, list[Entry], list[Entry]]:
    """Return the root directory of `pattern`, the files that match, and their markers.

    A directory that matches stands for all files below it. A marker is a hidden entry in a
    directory above a match.
    """
    segments = pattern.rstrip("/").split("/")
    first_index = next(index for index, name in enumerate(segments) if glob.has_magic(name))
    root = "/".join(segments[:first_index]) or fs.root_marker
    segments = segments[first_index:]
    matches: list[Entry] = []
    markers: list[Entry] = []
    try:
        entries = _list_directory(fs, root)
    except FileNotFoundError, NotADirectoryError:
        entries = []
    while entries:
        directories = []
        for entry in entries:
            name = entry["name"]
            relative_path = name.removeprefix(root).lstrip("/")
            remaining_counts = _match_segments(segments, relative_path.split("/"))
            is_directory = entry["type"] == "directory"
            if is_hidden(relative_path):
                markers.append(entry | {"name": f"{name}/"} if is_directory else entry)
            elif 0 in remaining_counts:
                matches += list_recursively(fs, name) if is_directory else [entry]
            elif remaining_counts and is_directory:
                directories.append(name)
            elif remaining_counts:
                _check_symlinks([entry], root)
        entries = _list_directories(fs, directories, root)
    parents = {posixpath.dirname(entry["name"]) for entry in matches}
    ancestors = parents | {
        parent[: m.start()] for parent in parents for m in re.finditer("/", parent)
    }
    markers = [e for e in markers if posixpath.dirname(e["name"].rstrip("/")) in ancestors]
    _check_symlinks(matches, root)
    return root, matches, markers


def _match_segments(pattern: list[str], path: list[str]) -> set[int]:
    """Return how many segments of `pattern` can remain after it has matched `path`."""
    if not path:
        return {len(pattern)}
    if not pattern:
        return set()
    if pattern[0] == "**":
        counts = _match_segments(pattern, path[1:]) | _match_segments(pattern[1:], path)
        return counts | {0} if len(pattern) == 1 else counts
    return _match_segments(pattern[1:], path[1:]) if fnmatchcase(path[0], pattern[0]) else set()


def _list_directories(fs: Any, directories: list[str], root: str) -> list[Entry]:
    def list_one(directory: str) -> list[Entry]:
        try:
            return _list_directory(fs, directory)
        except PermissionError, FileNotFoundError:
            if not is_hidden(directory.removeprefix(root)):
                raise
            # It holds no data, but its name may mark a table format or an unfinished job.
            return [{"name": f"{directory}/", "type": "file", "size": 0}]

    return [entry for entries in map_requests(fs, list_one, directories) for entry in entries]


def _list_directory(fs: Any, directory: str) -> list[Entry]:
    if isinstance(fs, LocalFileSystem):
        return _list_local_directory(fs, directory)
    entries = (e | {"name": e["name"].rstrip("/")} for e in fs.ls(directory, detail=True))
    # An object store may list the directory's own placeholder, and an HTML index any link.
    prefix = f"{directory.rstrip('/')}/" if directory else ""
    return [
        fetch_entry(fs, entry["name"]) if entry["type"] == "link" else entry
        for entry in entries
        if entry["name"].startswith(prefix)
    ]


def _list_local_directory(fs: Any, directory: str) -> list[Entry]:
    entries = []
    with os.scandir(directory) as children:
        for child in children:
            try:
                entry = fetch_entry(fs, child.path)
            except OSError as error:
                if child.is_symlink():
                    entries.append({"name": child.path, "type": "file", "size": 0, "error": error})
                elif error.errno != errno.ENOENT or not is_hidden(child.name):
                    raise
                continue
            if not (entry["type"] == "directory" and child.is_symlink() and _is_cycle(child.path)):
                entries.append(entry)
    return entries


def _is_cycle(symlink: str) -> bool:
    """Return whether `symlink` points to a directory on the path that leads to it."""
    path = symlink
    while (parent := posixpath.dirname(path)) != path:
        if os.path.samefile(parent, symlink):
            return True
        path = parent
    return False


def _check_symlinks(entries: list[Entry], root: str) -> None:
    """Raise the error of a broken symlink that may stand for data."""
    for entry in entries:
        if "error" in entry and not is_hidden(entry["name"].removeprefix(root)):
            raise entry["error"]
