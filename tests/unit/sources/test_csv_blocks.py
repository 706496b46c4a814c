"""The rows of a CSV source do not depend on the block size, the threads or the file boundaries."""

import csv
import gzip
import io
import random
import re
import threading

import pytest

from metrics_core import InvalidData
from metrics_core.config import load_config
from metrics_core.sources.base import iter_batches
from metrics_core.sources.formats.line_blocks import count_lines, iter_line_blocks
from metrics_core.sources.parallelism import map_in_order
from metrics_core.sources.registry import open_table

HEADER = ["note", "prediction", "label", "unused"]
COLUMNS = ["label", "note", "prediction"]
NOTES = ["a", "", "é𝄞", "\ufeffb", 'x"y', "p;q,r", "one\ntwo", "one\r\ntwo\rthree"]
NUMBERS = ["0.5", "0,5", "NA", "", "1"]


def read_rows(monkeypatch, source, block_size, **options):
    monkeypatch.setattr("metrics_core.sources.formats.csv.BLOCK_SIZE", block_size)
    if block_size < 1000:
        monkeypatch.setattr("metrics_core.sources.formats.csv._SMALL_FILE_SIZE", 0)
    table = open_table(source, load_config({"source": source, **options}))
    batches = iter_batches(table, COLUMNS, ["label"])
    return sorted([row[name] or "" for name in COLUMNS] for b in batches for row in b.to_pylist())


def generate_rows(generator):
    notes = NOTES[: generator.randint(2, len(NOTES))]
    choices = [notes, NUMBERS, ["0", "1", ""], notes]
    return [list(map(generator.choice, choices)) for _ in range(generator.randint(0, 25))]


def format_rows(generator, rows):
    text = io.StringIO()
    delimiter, quoting = generator.choice(",;\t"), generator.choice([csv.QUOTE_ALL, 0, 0, 0])
    line_ends = generator.choice([["\n"], ["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]])
    for row in [HEADER, *rows]:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(row)
        text.write(line.getvalue().removesuffix("\r\n") + generator.choice(line_ends))
        if generator.random() < 0.1:
            text.write(generator.choice(["", "  ", delimiter]) + line_ends[0])
    prefix = generator.choice(["", "", "\ufeff", f"Scores{line_ends[0]}"])
    return prefix + generator.choice([text.getvalue(), text.getvalue().rstrip("\r\n")])


@pytest.mark.parametrize("seed", range(25))
def test_rows_equal_those_written(tmp_path, monkeypatch, seed):
    generator, expected = random.Random(seed), []
    for index in range(generator.choice([1, 1, 4])):
        rows = generate_rows(generator)
        # Files with the same header lines are parsed together.
        content = format_rows(random.Random(seed + index // 3), rows).encode()
        name, content = ("csv", content) if seed % 3 else ("csv.gz", gzip.compress(content))
        (tmp_path / f"{index}.{name}").write_bytes(content)
        expected += [
            [re.sub("\r\n?", "\n", row[HEADER.index(name)]) for name in COLUMNS]
            for row in rows
            if any(row)
        ]
    for block_size, threads in [(1 << 21, 1), (generator.randint(5, 30), 3), (100, 2)]:
        assert read_rows(monkeypatch, tmp_path, block_size, threads=threads) == sorted(expected)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("block_size", "threads"), [(1 << 21, 1), (23, 3)])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"a,0.5,1", r"line 22 has 3 cell"),
        (b'a,0.5,1,"x', r"a quote in line 22 "),
        (b"a,0.5,1,\xe9", "not utf-8 text"),
    ],
)
def test_the_first_error_is_reported(
    tmp_path, monkeypatch, line_end, block_size, threads, row, message
):
    monkeypatch.setattr("metrics_core.sources.formats.csv.MAX_HEADER_LINES", 2)
    lines = [",".join(HEADER).encode(), *[b"a,0.5,1,x", b""] * 10, row, *[b"a,0.5,1,x"] * 5, b"a"]
    (path := tmp_path / "scores.csv").write_bytes(line_end.encode().join(lines))
    thread_count = threading.active_count()
    with pytest.raises(InvalidData, match=message):
        read_rows(monkeypatch, path, block_size, threads=threads)
    assert threading.active_count() == thread_count


def test_a_quote_does_not_enclose_the_next_file(tmp_path, monkeypatch):
    for name, row in {"a": 'a,0.5,1,"x', "b": 'y"'}.items():
        (tmp_path / f"{name}.csv").write_text(f"{','.join(HEADER)}\n{row}\n")
    with pytest.raises(InvalidData, match=r"a\.csv.*a quote in line 2 "):
        read_rows(monkeypatch, tmp_path, 1 << 21)


@pytest.mark.parametrize("row_count", [1, 60])
def test_a_line_over_the_limit_is_refused(tmp_path, monkeypatch, row_count):
    rows = "a,0.5,1,x\n" * row_count + "x" * 5_000_000 + ",0.5,1,x\n"
    (path := tmp_path / "scores.csv").write_text(f"{','.join(HEADER)}\n{rows}")
    with pytest.raises(InvalidData, match=f"line {row_count + 2} is too long"):
        read_rows(monkeypatch, path, 1 << 21)


def test_blocks_have_whole_lines():
    generator = random.Random(0)
    for _ in range(500):
        text = bytes(generator.choices(b"a\r\n", k=generator.randint(0, 20)))
        blocks = list(iter_line_blocks(io.BytesIO(text).read, generator.randint(1, 6), 100))
        assert [line for block in blocks for line in block.splitlines()] == text.splitlines()
        assert sum(map(count_lines, blocks)) == len(text.splitlines())


def test_read_ahead_is_bounded():
    items = iter(range(100))
    results = map_in_order(str, items, 3)
    assert next(results) == "0"
    assert next(items) == 4
