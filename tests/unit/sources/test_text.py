"""CSV and JSON Lines as people save them give the clean file's result, or name the cause."""

import gzip
import json

import pytest

from metrics_core import InvalidData, evaluate

HEADER = ["prediction", "label", "weight", "country"]
ROWS = [
    ["0.61", "1", "1.5", "Côte d’Ivoire"],
    ["0.25", "0", "2.5", "DE"],
    ["0.1", "1", "1000.5", "DE"],
    ["0.9", "0", "0.5", "Côte d’Ivoire"],
]
BIAS = (1.5 * -0.39 + 2.5 * 0.25 + 1000.5 * -0.9 + 0.5 * 0.9) / 1005


def format_csv(rows=ROWS, header=HEADER, delimiter=",", line_end="\n"):
    return "".join(delimiter.join(row) + line_end for row in [header, *rows])


def transform_column(column, transform):
    return [
        [transform(cell) if index == column else cell for index, cell in enumerate(r)] for r in ROWS
    ]


def format_jsonl(rows=ROWS, parse_number=float):
    records = (
        dict(zip(HEADER, [*map(parse_number, row[:3]), row[3]], strict=True)) for row in rows
    )
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def evaluate_content(tmp_path):
    def evaluate_file(content, name="scores.csv", **options):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(content)
        return evaluate(tmp_path / name, weight_column="weight", slices="country", **options)

    return evaluate_file


EQUIVALENT_FILES = {
    "clean.csv": format_csv(),
    "tabs.tsv": format_csv(delimiter="\t"),
    "pipes.txt": format_csv(delimiter="|"),
    "decimal commas.csv": format_csv(delimiter=";").replace(".", ","),
    "thousands.csv": format_csv(delimiter=";").replace(".", ",").replace("1000,5", "1.000,5"),
    "bom.csv": "\ufeff" + format_csv(),
    "crlf.csv": format_csv(line_end="\r\n"),
    "mixed ends.csv": format_csv().replace("\n", "\r\n", 2),
    "no last end.csv": format_csv().rstrip(),
    "title.csv": "Scores, by country\n\n" + format_csv(),
    "padded title.csv": "Scores,,,\n,,,\n" + format_csv(),
    "empty rows.csv": format_csv().replace("DE\n", "DE\n\n,,,\n   \n"),
    "index.csv": format_csv([[str(index), *row] for index, row in enumerate(ROWS)], ["", *HEADER]),
    "spaces.csv": format_csv(delimiter=" , "),
    "header case.csv": format_csv(header=[" Prediction", "LABEL ", "Weight", "Country"]),
    "words.csv": format_csv(transform_column(1, {"1": " Yes", "0": "FALSE"}.get)),
    "percent.csv": format_csv(transform_column(0, lambda cell: f"{100 * float(cell):.1f}%")),
    "quoted.csv": format_csv([[f'"{cell}"' for cell in row] for row in ROWS]),
    "it's [1].csv": format_csv(),
    "compressed.csv.gz": gzip.compress(format_csv().encode()),
    "clean.jsonl": format_jsonl(),
    "text numbers.jsonl": format_jsonl(parse_number=str),
    "blank lines.ndjson": "\ufeff" + format_jsonl().replace("\n", "\r\n\r\n"),
    "compressed.jsonl.gz": gzip.compress(format_jsonl().encode()),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_an_ordinary_file_gives_the_clean_result(evaluate_content, name):
    result = evaluate_content(EQUIVALENT_FILES[name], name)
    assert result.rows.read == 4
    assert result.metrics.bias == pytest.approx(BIAS)
    assert list(result.groups.query("kind == 'slice'")["slice_name"]) == [
        "country=Côte d’Ivoire",
        "country=DE",
    ]


@pytest.mark.parametrize("word", ["", "NA", "N/A", "NaN", "null", "-"])
def test_a_missing_value_late_in_the_file_is_counted(evaluate_content, word):
    rows = [*ROWS * 6000, [word, "1", "1", "DE"], ["0.5", word, "1", "DE"]]
    result = evaluate_content(format_csv(rows))
    assert result.rows.used == 24_000
    assert result.rows.missing_prediction == 1
    assert result.rows.missing_label == 1
    assert result.metrics.bias == pytest.approx(BIAS)


def test_a_json_key_that_is_absent_from_the_sample_is_read(evaluate_content):
    unlabelled = '{"prediction": 0.5, "weight": 1, "country": "DE"}\n' * 3000
    result = evaluate_content(unlabelled + format_jsonl(), "late.jsonl")
    assert result.rows.missing_label == 3000
    assert result.metrics.bias == pytest.approx(BIAS)


def test_text_after_many_json_numbers_is_counted(evaluate_content):
    missing = '{"prediction": "NA", "label": 1, "weight": 1, "country": "DE"}\n'
    result = evaluate_content(format_jsonl() * 100_000 + missing + format_jsonl(), "a.jsonl")
    assert result.rows.used == 400_004
    assert result.rows.missing_prediction == 1
    assert result.metrics.bias == pytest.approx(BIAS)


def test_a_json_key_that_changes_its_case_is_not_read_as_null(evaluate_content):
    late = format_jsonl().replace("country", "Country")
    with pytest.raises(InvalidData, match=r"\['Country', 'country'\]"):
        evaluate_content(format_jsonl() * 1000 + late, "scores.jsonl")


def test_an_ambiguous_number_needs_its_decimal_mark(evaluate_content):
    content = format_csv([["1", "1", '"1,234"', "DE"]] * 4)
    with pytest.raises(InvalidData, match=r"'weight': 4 of 4 rows.*'1,234'.*--decimal"):
        evaluate_content(content)
    assert evaluate_content(content, decimal=".").groups["weight"][0] == 4 * 1234


def test_an_ambiguous_date_needs_its_format(evaluate_content):
    content = format_csv([[*row, "03/04/2027"] for row in ROWS], [*HEADER, "day"])
    window = {"time_column": "day", "since": "2027-04-01"}
    with pytest.raises(InvalidData, match=r"03/04/2027.*--time-format"):
        evaluate_content(content, **window)
    assert evaluate_content(content, time_format="%d/%m/%Y", **window).rows.used == 4
    with pytest.raises(InvalidData, match="4 lie outside the window"):
        evaluate_content(content, time_format="%m/%d/%Y", **window)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_name(evaluate_content, encoding):
    content = format_csv().encode(encoding)
    with pytest.raises(InvalidData, match="--encoding"):
        evaluate_content(content)
    assert "country=Côte d’Ivoire" in set(
        evaluate_content(content, encoding=encoding).groups["slice_name"]
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("truncated.csv", format_csv(ROWS * 100)[:-22]),
        ("truncated.csv.gz", gzip.compress(format_csv(ROWS * 100).encode())[:-12]),
        ("truncated.jsonl", format_jsonl(ROWS * 100)[:-22]),
        ("truncated.jsonl.gz", gzip.compress(format_jsonl(ROWS * 100).encode())[:-4]),
        ("open quote.csv", format_csv(ROWS * 100).replace("DE", '"DE', 1)),
        ("extra cell.csv", format_csv() + "0,5,1,1,DE\n"),
        ("empty.csv", ""),
        ("empty.jsonl", ""),
        ("sheet.xlsx", b"PK\x03\x04"),
    ],
    ids=lambda value: value if len(value) < 24 else "",
)
def test_a_malformed_file_is_named_and_never_read_in_part(evaluate_content, name, content):
    with pytest.raises(InvalidData, match=f"cannot read .*/{name}: it is"):
        evaluate_content(content, name)


def test_files_with_their_columns_in_another_order(tmp_path):
    (tmp_path / "a.csv").write_text(format_csv(ROWS[:2]), "utf-8")
    (tmp_path / "b.csv").write_text(format_csv([r[::-1] for r in ROWS[2:]], HEADER[::-1]), "utf-8")
    assert evaluate(tmp_path, weight_column="weight").metrics.bias == pytest.approx(BIAS)


def test_all_violations_are_reported_together_with_an_example(evaluate_content):
    with pytest.raises(InvalidData) as raised:
        evaluate_content(format_csv([*ROWS, ["1.5", "maybe", "-1", "DE"]]))
    codes = [code for code, _ in raised.value.problems]
    assert codes == ["negative_weight", "not_a_probability", "unreadable_label"]
    assert "1 of 5 rows" in str(raised.value)
    assert "'maybe'" in str(raised.value)


@pytest.mark.parametrize("label", ["0.5", '"0.5"', "true", '"yes"', "null", '"NA"'])
def test_a_late_json_label_is_read_as_an_early_one(evaluate_content, label):
    row = f'{{"prediction": 0.5, "label": {label}, "weight": 9000.0, "country": "DE"}}\n'
    rows = format_jsonl().replace(".0,", ",") * 600
    early, late = (evaluate_content(text, "a.jsonl") for text in (row + rows, rows + row))
    value = {"0.5": 0.5, "true": 1, "yes": 1}.get(label.strip('"'))
    weight, error = (0, 0) if value is None else (9000, 0.5 - value)
    expected = (BIAS * 603_000 + weight * error) / (603_000 + weight)
    assert [early.metrics.bias, late.metrics.bias] == pytest.approx([expected] * 2)


@pytest.mark.parametrize("label", ["2", "300", "20270108123456789"])
def test_an_invalid_json_label_is_quoted_as_written(tmp_path, label):
    lines = [f'{{"prediction": 0.5, "label": {value}}}\n' for value in (0, 1, label)]
    (path := tmp_path / "scores.jsonl").write_text("".join(lines))
    with pytest.raises(InvalidData, match=f"'{label}'"):
        evaluate(path)
