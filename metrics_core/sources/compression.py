"""Decompresses text files as streams, with a limit on their expansion."""

import io
import posixpath
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import IO, Any, cast

from isal import igzip, isal_zlib

from metrics_core.locations import translate_io_errors
from metrics_core.sources.directories import is_hidden
from metrics_core.sources.file_discovery import File

# Real predictions compress by a factor of 2 to 20.
MAX_EXPANSION_RATIO = 200
UNLIMITED_EXPANSION_BYTES = 1 << 25


def _open_zip_member(handle: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(handle)
    members = [each for each in archive.infolist() if not is_hidden(each.filename)]
    if len(members) != 1:
        raise NotImplementedError(f"it has {len(members)} files, and must have one")
    return archive.open(members[0].filename)


class _StrictReader(io.BufferedIOBase):
    """Reads concatenated streams. `bz2.open` and `lzma.open` stop silently at a damaged one."""

    def __init__(self, make_decompressor: Callable[[], Any], compressed: IO[bytes]) -> None:
        self._make_decompressor, self._compressed = make_decompressor, compressed
        self._decompressor = make_decompressor()

    def read(self, size: int | None = -1) -> bytes:
        data = bytearray()
        size = sys.maxsize if size is None or size < 0 else size
        while len(data) < size:
            block = b""
            if self._decompressor.eof:
                block = self._decompressor.unused_data
                # xz allows null bytes after a stream.
                while not block.lstrip(b"\0"):
                    if not (block := self._compressed.read(io.DEFAULT_BUFFER_SIZE)):
                        return bytes(data)
                block, self._decompressor = block.lstrip(b"\0"), self._make_decompressor()
            elif self._decompressor.needs_input and not (
                block := self._compressed.read(io.DEFAULT_BUFFER_SIZE)
            ):
                raise EOFError
            data += self._decompressor.decompress(block, size - len(data))
        return bytes(data)


_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": igzip.open,
    ".gzip": igzip.open,
    ".bz2": partial(_StrictReader, bz2.BZ2Decompressor),
    ".xz": partial(_StrictReader, lzma.LZMADecompressor),
    ".zst": zstd.open,
    ".zstd": zstd.open,
    ".zip": _open_zip_member,
}
_DATA_ERRORS: tuple[Any, ...] = (
    EOFError,
    isal_zlib.error,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)


def get_compression(file: File) -> str | None:
    """Return the compression suffix of `file`, if it has one."""
    suffix = "." + file.path_without_query.rpartition(".")[2].lower()
    return suffix if suffix in _DECOMPRESSORS else None


def get_content_name(file: File) -> str:
    """Return the base name that `file` has after decompression."""
    name, suffix = posixpath.basename(file.path_without_query), get_compression(file)
    if suffix == ".zip" and file.size:
        with (
            translate_io_errors("read", file.name, file.options),
            file.open_binary() as handle,
            _translate_errors(file),
            _open_zip_member(handle) as member,
        ):
            return member.name
    return name[: -len(suffix)] if suffix else name


def open_decompressed(file: File) -> AbstractContextManager[IO[bytes]]:
    suffix = get_compression(file)
    return _open_archive(file, suffix) if suffix else file.open_binary()


@contextmanager
def _open_archive(file: File, suffix: str) -> Iterator[IO[bytes]]:
    with file.open_binary() as handle:
        with _translate_errors(file):
            stream = _DECOMPRESSORS[suffix](handle)
        with stream:
            yield cast("IO[bytes]", _LimitedReader(file, handle, stream))


@contextmanager
def _translate_errors(file: File) -> Iterator[None]:
    try:
        yield
    except (*_DATA_ERRORS, OSError) as error:
        # gzip and bz2 raise OSError for invalid data. A failure of the storage has an errno.
        is_data_error = type(error) in (OSError, gzip.BadGzipFile)
        if isinstance(error, OSError) and (error.errno or not is_data_error):
            raise
        if isinstance(error, zstd.ZstdError) and "memory" in str(error):
            raise file.make_error("its zstd window is over 128 MiB. Decompress it first") from None
        raise file.make_error(
            f"it is truncated, or is not valid {get_compression(file)} data. Write it again"
        ) from None
    except RuntimeError as error:
        # Includes NotImplementedError. zipfile raises both, for encryption and for Deflate64.
        raise file.make_error(f"{error}. Extract the data file first") from None


class _LimitedReader(io.BufferedIOBase):
    """Raises as soon as the bytes read so far exceed `MAX_EXPANSION_RATIO`."""

    def __init__(self, file: File, compressed: IO[bytes], stream: IO[bytes]) -> None:
        self._file, self._compressed, self._stream = file, compressed, stream
        self._byte_count = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        with _translate_errors(self._file):
            data = self._stream.read(-1 if size is None else size)
        self._byte_count += len(data)
        limit = max(UNLIMITED_EXPANSION_BYTES, MAX_EXPANSION_RATIO * self._compressed.tell())
        if self._byte_count > limit:
            raise self._file.make_error(
                f"it expands to over {MAX_EXPANSION_RATIO} times its size, which is the limit. "
                "If that is intended, decompress it first",
                code="expansion_limit",
            )
        return data

    read1 = read
