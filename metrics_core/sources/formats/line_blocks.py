"""Splits UTF-8 text into blocks of whole lines. A line ends with LF, CRLF or CR."""

import re
from collections.abc import Callable, Iterator

import numpy as np

LINE_ENDS = (b"\n", b"\r")
_LINE_PATTERN = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")


def iter_line_blocks(
    read: Callable[[int], bytes], read_size: int, max_line_size: int
) -> Iterator[bytes]:
    """Yield blocks that end with a line end, which is added to the last line if it has none.

    A line of over `max_line_size` bytes may instead be yielded in part, alone, as the last block.
    """
    tail = b""
    while chunk := read(read_size):
        end = chunk.rfind(b"\n") + 1
        # A final CR may be the first half of a CRLF.
        end = chunk.rfind(b"\r", end, -1) + 1 or end
        if end:
            yield b"".join((tail, memoryview(chunk)[:end]))
            tail = chunk[end:]
        elif tail.endswith(b"\r"):
            yield tail
            tail = chunk
        elif len(tail := tail + chunk) > max_line_size and not tail.endswith(b"\r"):
            yield tail
            return
    if tail:
        yield tail if tail.endswith(b"\r") else tail + b"\n"


def list_first_lines(block: bytes, line_count: int) -> list[bytes]:
    """Return up to `line_count` whole lines, with their line ends."""
    lines: list[bytes] = []
    start = 0
    while len(lines) < line_count and (match := _LINE_PATTERN.match(block, start)):
        lines.append(match[0])
        start = match.end()
    return lines


def normalize_line_ends(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def count_lines(block: bytes) -> int:
    codes = np.frombuffer(block, np.uint8)
    is_line_end = codes == ord("\n")
    if b"\r" in block:
        # A CRLF counts once, at its LF.
        is_lone_return = codes == ord("\r")
        is_lone_return[:-1] &= ~is_line_end[1:]
        is_line_end |= is_lone_return
    return int(np.count_nonzero(is_line_end))
