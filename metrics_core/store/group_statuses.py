"""Reads the status of each group of a stored verdict, without its other columns."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from metrics_core.store import format_v1
from metrics_core.store.client import StorageClient
from metrics_core.store.ids import VERDICT, RecordId
from metrics_core.store.manifests import read_file, read_manifest

_COLUMNS = ["kind", "class", "slice_name", "status", "waived", "bias"]


def load_group_statuses(client: StorageClient, verdict_id: str) -> list[dict[str, Any]]:
    """Return every group, except the buckets within slices that do not fail."""
    record = RecordId.parse(verdict_id, VERDICT)
    with format_v1.translate_decode_errors(f"verdict {record}"):
        manifest = read_manifest(client, record)
        if manifest is None or format_v1.GROUPS_FILE not in manifest["sha256"]:
            return []
        content = read_file(client, record, manifest, format_v1.GROUPS_FILE)
        groups = pq.ParquetFile(pa.BufferReader(content)).read(_COLUMNS, use_threads=False)
    is_selected = (pc.field("kind") != "slice_bucket") | (pc.field("status") == "fail")
    return groups.filter(is_selected).to_pylist()
