"""CSV input loses no row, has one decimal mark, and keeps cell values out of error messages."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metrics_core import ConfigError, InvalidData, evaluate

SECRET = "alice@example.com"


@pytest.fixture
def evaluate_text(tmp_path):
    def evaluate_file(content, name="scores.csv", **options):
        (tmp_path / name).write_bytes(content.encode())
        return evaluate(tmp_path / name, **options)

    return evaluate_file


def get_codes(raised):
    return [code for code, _ in raised.value.problems]


@pytest.mark.parametrize(("delimiter", "line_end"), [("\t", "\n"), (",", "\r\n"), (";", "\r")])
@pytest.mark.parametrize("note_index", [0, 2])
@pytest.mark.parametrize("closing_index", [100, 899, None])
def test_stray_quotes_do_not_merge_rows(
    evaluate_text, delimiter, line_end, note_index, closing_index
):
    notes = {-1: "note", 99: '"big', closing_index: '27"'}
    rows = [["prediction", "label"], *(["0.25", "1"] for _ in range(1000))]
    for index, row in enumerate(rows, -1):
        row.insert(note_index, notes.get(index, SECRET))
    with pytest.raises(InvalidData, match=r"line 101\b") as raised:
        evaluate_text("".join(delimiter.join(row) + line_end for row in rows))
    assert SECRET not in str(raised.value)


def test_a_quoted_cell_may_span_blocks(evaluate_text, monkeypatch):
    monkeypatch.setattr("metrics_core.sources.formats.csv.BLOCK_SIZE", 50)
    monkeypatch.setattr("metrics_core.sources.formats.csv._SMALL_FILE_SIZE", 0)
    content = "prediction,note,label\n" + '0.25,"a\n""b"",\nc\nd",1\n0.25,e,1\n' * 40
    slices = evaluate_text(content, slices="note").groups.query("kind == 'slice'")
    assert list(slices["rows"]) == [40, 40]


def test_a_quote_inside_a_cell_is_text(evaluate_text):
    result = evaluate_text('prediction\tlabel\tsize\n0.5\t1\t27"\n0.1\t0\t32"\n', slices="size")
    assert {'size=27"', 'size=32"'} < set(result.groups["slice_name"])


@given(st.lists(st.text('ab ,"\n', max_size=12), min_size=1, max_size=5), st.integers(45, 90))
def test_quoted_text_keeps_every_row(tmp_path_factory, notes, block_size):
    content = io.StringIO()
    rows = [[0.25, 1, f"{note}x".replace("\n", "\nx")] for note in notes]
    csv.writer(content).writerows([["prediction", "label", "note"], *rows])
    path = tmp_path_factory.mktemp("csv") / "scores.csv"
    path.write_bytes(content.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("metrics_core.sources.formats.csv.BLOCK_SIZE", block_size)
        patch.setattr("metrics_core.sources.formats.csv._SMALL_FILE_SIZE", 0)
        result = evaluate(path)
    assert result.rows.used == len(notes)
    assert result.metrics.bias == -0.75


@pytest.mark.parametrize(
    "row",
    [
        f"0.5,1,{SECRET},x",
        f"0.5,{SECRET}",
        f'0.5,1,"{SECRET}',
        f'0.5,1,"{SECRET}\n0.5,1,{SECRET}',
        f'0.5,"1,{SECRET}\n0.5,1,{SECRET}',
    ],
)
@pytest.mark.parametrize("row_count", [2, 90_000])
def test_a_malformed_row_is_reported_by_line_number(evaluate_text, row, row_count):
    content = "Scores\n\nprediction,label,email\n\n" + f"0.5,1,{SECRET}\n" * row_count + row
    with pytest.raises(InvalidData, match=rf"line {row_count + 5:,}\b") as raised:
        evaluate_text(content)
    assert get_codes(raised) == ["unreadable_file"]
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("value", [f'"{SECRET}" x', f'["{SECRET}"]'])
def test_malformed_json_is_reported_without_values(evaluate_text, value):
    line = '{"prediction": %s, "label": 1}\n'
    with pytest.raises(InvalidData) as raised:
        evaluate_text(line % "[0.5, 0.5]" * 3000 + line % value, "scores.jsonl")
    assert get_codes(raised) == ["unreadable_file"]
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("columns", [("3", "1"), ("0.1", "0"), ("prediction", "label")])
@pytest.mark.parametrize(
    "template", ["{}", f"{SECRET},{{}}", "{},NA", f"{{}},2027-01-01,{SECRET}", '{},"a, b"']
)
def test_a_headerless_file_is_refused(evaluate_text, columns, template):
    rows = ["0,1,0.1", "0,2,0.3", "1,3,0.6", "1,4,0.9"]
    content = "\n".join(map(template.format, rows))
    with pytest.raises(InvalidData, match="no header") as raised:
        evaluate_text(content, prediction_column=columns[0], label_column=columns[1])
    assert SECRET not in str(raised.value)


def test_a_headerless_part_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("prediction,label,email\n0.5,1,x\n")
    (tmp_path / "b.csv").write_text(f"0.5,1,{SECRET}\n0.2,0,{SECRET}\n")
    with pytest.raises(InvalidData, match=r"b\.csv.*no header") as raised:
        evaluate(tmp_path)
    assert SECRET not in str(raised.value)


def test_small_files_keep_their_partitions_and_line_numbers(tmp_path):
    for index in range(140):
        (directory := tmp_path / f"day={index // 70}").mkdir(exist_ok=True)
        row = '"0.5",1' if index % 9 == 0 else f"0.5,{index // 70}"
        (directory / f"{index}.csv").write_text(f"prediction,label\n0.5,0\n{row}")
    slices = evaluate(tmp_path, slices="day").groups.query("kind == 'slice'")
    assert list(slices["mean_label"]) == pytest.approx([8 / 140, 0.5])
    (tmp_path / "day=0/41.csv").write_text("prediction,label\n0.5,0\n0.5\n")
    with pytest.raises(InvalidData, match=r"41\.csv.*line 3\b"):
        evaluate(tmp_path)


@pytest.mark.parametrize("names", [("", "0", "1"), ("id", "2026", "2027"), ("id", "0.5", "y")])
def test_numeric_column_names_are_a_header(evaluate_text, names):
    content = ",".join(names) + "\na,0.5,1\nb,0.25,0\n"
    result = evaluate_text(content, prediction_column=names[1], label_column=names[2])
    assert result.rows.used == 2
    assert result.metrics.bias == -0.125


def test_a_mistyped_column_gets_the_header_names(evaluate_text):
    with pytest.raises(InvalidData, match="'score', 'y'") as raised:
        evaluate_text("score,y\n0.5,1\n")
    assert set(get_codes(raised)) == {"missing_column"}


@pytest.mark.parametrize(
    "row", ['0.25, 1, "a, b"', '"0.25", "1", "a, b"', '0.25,1,"a, b",', '0.25,1,"a, b",,']
)
def test_padding_around_cells_is_ignored(evaluate_text, row):
    result = evaluate_text(f'prediction,label,note\n{row}\n0.5,0,"a, b"\n', slices="note")
    assert result.rows.used == 2
    assert result.metrics.bias == -0.125
    assert list(result.groups.query("kind == 'slice'")["rows"]) == [2]


@pytest.mark.parametrize(
    ("prediction", "label", "expected_bias"),
    [
        ("1.234,5", "1.200", 34.5),
        ("1,234.5", "1,200", 34.5),
        ("1,200", "0,5", 0.7),
        ("1.200", "1.000.000", -998_800),
        ("1.250", "1.200", 0.05),
    ],
)
def test_all_columns_share_one_decimal_mark(evaluate_text, prediction, label, expected_bias):
    result = evaluate_text(f"prediction\tlabel\n{prediction}\t{label}\n", task="regression")
    assert result.metrics.bias == pytest.approx(expected_bias)


def test_columns_with_different_decimal_marks_are_refused(evaluate_text):
    with pytest.raises(InvalidData) as raised:
        evaluate_text("prediction\tlabel\n0.5\t0,5\n", task="regression")
    assert get_codes(raised) == ["other_decimal_mark"]


def test_a_late_decimal_comma_is_not_mixed_with_earlier_points(evaluate_text):
    content = "prediction\tlabel\n" + "1.200\t1000\n" * 400_000 + "1.200,5\t1000\n"
    with pytest.raises(InvalidData) as raised:
        evaluate_text(content, task="regression")
    assert get_codes(raised) == ["mixed_decimal_marks"]
    result = evaluate_text(content, task="regression", decimal=",")
    assert result.metrics.bias == pytest.approx(200)


def test_text_columns_in_memory_share_one_decimal_mark(small_batches):
    rows = {"prediction": ["1.200", "1.300"] * 2000, "label": ["1.000,5"] * 4000}
    with pytest.raises(InvalidData) as raised:
        evaluate(rows, task="regression")
    assert get_codes(raised) == ["mixed_decimal_marks"]


def test_a_label_source_has_its_own_decimal_mark(evaluate_text, tmp_path):
    (tmp_path / "labels.csv").write_text("id;label\n1;1,5\n")
    options = {"label_source": tmp_path / "labels.csv", "on": "id", "task": "regression"}
    assert evaluate_text("id,prediction\n1,2.25\n", **options).metrics.bias == 0.75


def test_sheet_is_refused_for_a_csv_file(evaluate_text):
    with pytest.raises(ConfigError, match=r"`sheet`.*scores\.csv"):
        evaluate_text("prediction,label\n0.5,1\n", sheet="June")
