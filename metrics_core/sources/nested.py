"""Presents struct fields, such as `instance.label`, as ordinary columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metrics_core.errors import InvalidData
from metrics_core.sources.base import Partition, Table
from metrics_core.validation.arrays import fill_nulls, to_contiguous
from metrics_core.validation.column_mapping import find_matching_columns

# Vertex AI writes a classifier's prediction as a struct of two lists: classes and scores.
_CLASS_SCORE_FIELDS = (("classes", "scores"), ("displayNames", "confidences"))


def list_name_prefixes(name: str) -> list[str]:
    """Return the columns that may contain `name`: `a.b.c`, `a.b` and `a` for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def find_field_path(name: str, parent: pa.Schema | pa.StructType) -> list[pa.Field]:
    """Return the fields from `parent` down to the dotted `name`, or [] if there is none."""
    names = [field.name for field in parent]
    for prefix in list_name_prefixes(name):
        matches = [prefix] if prefix in names else find_matching_columns([prefix], names)
        if not matches:
            continue
        field = parent.field(names.index(matches[0]))
        if prefix == name:
            return [field]
        remainder = name[len(prefix) + 1 :]
        if pa.types.is_struct(field.type) and (path := find_field_path(remainder, field.type)):
            return [field, *path]
    return []


def narrow_to_fields(names: list[str], fields: Sequence[str], schema: pa.Schema) -> list[str]:
    """Replace each struct in `names` by its dotted `fields`, if `schema` spells all of them so."""

    def is_field_of(name: str, field: str) -> bool:
        path = [each.name for each in find_field_path(field, schema)]
        return field == ".".join(path) and path[0] == name

    narrowed = []
    for name in names:
        children = [field for field in fields if field.startswith(f"{name}.")]
        is_exact = all(is_field_of(name, child) for child in children)
        narrowed += children if children and is_exact else [name]
    return narrowed


def expose_nested_columns(table: Table, columns: Sequence[str]) -> Table:
    """Return `table` with a column for each of `columns` that names a struct field.

    A struct of classes and scores becomes a list of {label, prob}, which the validator reads.
    """
    names = [each for name in columns for each in _list_candidate_names(name, table.schema)]
    paths = [(name, find_field_path(name, table.schema)) for name in names]
    derived = [
        _DerivedColumn(name if len(path) > 1 else path[0].name, path)
        for name, path in paths
        if len(path) > 1 or (path and find_class_score_fields(path[0].type))
    ]
    return _NestedTable(table, {each.field.name: each for each in derived}) if derived else table


def _list_candidate_names(name: str, schema: pa.Schema) -> list[str]:
    """Return `name`, or if it is absent the fields beside it, which the error then suggests."""
    for prefix in list_name_prefixes(name):
        if path := find_field_path(prefix, schema):
            if prefix != name and pa.types.is_struct(path[-1].type):
                return [f"{prefix}.{field.name}" for field in path[-1].type]
            break
    return [name]


def find_class_score_fields(data_type: pa.DataType) -> tuple[str, str] | None:
    if not pa.types.is_struct(data_type):
        return None
    names = {field.name for field in data_type if hasattr(field.type, "value_field")}
    return next((pair for pair in _CLASS_SCORE_FIELDS if names.issuperset(pair)), None)


def _zip_class_scores(name: str, array: pa.Array) -> pa.Array:
    if (field_names := find_class_score_fields(array.type)) is None:
        return array
    lists = [pc.struct_field(array, field_name) for field_name in field_names]
    class_counts, score_counts = (fill_nulls(pc.list_value_length(each), 0) for each in lists)
    if not np.array_equal(class_counts, score_counts):
        message = f"column {name!r} has a row whose {' and '.join(field_names)} differ in length"
        raise InvalidData(("wrong_class_count", message))
    items = pa.StructArray.from_arrays(list(map(pc.list_flatten, lists)), ["label", "prob"])
    offsets = np.cumulative_sum(class_counts, dtype=np.int32, include_initial=True)
    return pa.ListArray.from_arrays(offsets, items, mask=lists[1].is_null())


class _DerivedColumn:
    def __init__(self, name: str, path: list[pa.Field]) -> None:
        self.parent_name, *self._field_names = (field.name for field in path)
        self.dotted_path = ".".join(field.name for field in path)
        self.field = pa.field(name, _zip_class_scores(name, pa.nulls(0, path[-1].type)).type)

    def extract_values(self, table: pa.Table) -> pa.Array:
        array = to_contiguous(table[self.parent_name])
        for name in self._field_names:
            if array.null_count == len(array):
                return pa.nulls(len(array), self.field.type)
            # Files differ in the order of their fields, and may lack one.
            if not (pa.types.is_struct(array.type) and (path := find_field_path(name, array.type))):
                message = f"column {self.field.name!r} is missing in a part of the source"
                raise InvalidData(("missing_column", message))
            array = pc.struct_field(array, array.type.get_field_index(path[0].name))
        return _zip_class_scores(self.field.name, array)


class _NestedTable:
    def __init__(self, table: Table, derived: dict[str, _DerivedColumn]) -> None:
        self._table, self._derived = table, derived
        self.rereadable = table.rereadable
        fields = [field for field in table.schema if field.name not in derived]
        self.schema = pa.schema([*fields, *(column.field for column in derived.values())])

    def __getattr__(self, name: str) -> Any:
        """Forward the attributes of one format, such as `snapshot`."""
        return getattr(self._table, name)

    def list_partitions(self) -> list[Partition]:
        return [
            replace(
                partition,
                read=partial(self._read_partition, partition),
                read_fields=None,
                has_nulls=self._restrict_to_stored(partition.has_nulls),
                get_bounds=self._restrict_to_stored(partition.get_bounds),
            )
            for partition in self._table.list_partitions()
        ]

    def _restrict_to_stored(self, lookup: Callable[[str], Any] | None) -> Any:
        return lookup and (lambda name: None if name in self._derived else lookup(name))

    def _read_partition(
        self, partition: Partition, columns: Sequence[str], categories: Sequence[str]
    ) -> Iterator[pa.Table]:
        derived = self._derived
        stored = dict.fromkeys(derived[n].parent_name if n in derived else n for n in columns)
        stored_categories = [n for n in categories if n not in derived]
        if partition.read_fields:
            # A struct that is itself among `columns` is needed whole.
            fields = {
                n: derived[n].dotted_path
                for n in columns
                if n in derived and derived[n].parent_name not in columns
            }
            stored_categories += [fields[n] for n in categories if n in fields]
            paths = list(dict.fromkeys(fields.values()))
            tables = partition.read_fields(list(stored), stored_categories, paths)
        else:
            tables = partition.read(list(stored), stored_categories)
        for table in tables:
            arrays = [
                derived[n].extract_values(table) if n in derived else table[n] for n in columns
            ]
            yield pa.Table.from_arrays(arrays, list(columns))
