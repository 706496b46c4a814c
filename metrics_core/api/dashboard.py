"""The read-only pages about a store, for a web server that supplies addresses and permissions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from metrics_core.errors import BiasgateError
from metrics_core.records.gate_result import HistoryEntry
from metrics_core.records.promotion import Champion
from metrics_core.report.dashboard import UrlBuilder, render_means_chart
from metrics_core.report.dashboard import render_page as render_page
from metrics_core.report.runbooks import load_runbooks, render_runbook
from metrics_core.report.status_grid import build_status_grid
from metrics_core.store import CorruptRecordError, Store
from metrics_core.store import RecordNotFoundError as RecordNotFoundError
from metrics_core.store.champion_log import ChampionLog
from metrics_core.store.group_statuses import load_group_statuses
from metrics_core.store.ids import VERDICT, RecordId, get_model_key
from metrics_core.store.overrides import load_override
from metrics_core.store.overview import load_overview, load_overviews

RUNS_PER_PAGE = 60
GRID_RUN_COUNT = 30
MAX_CHAMPION_ENTRIES = 50


@dataclass
class Dashboard:
    location: Any
    build_url: UrlBuilder
    is_visible: Callable[[str | None], bool]
    """Whether the user may see the run with this `run_id`."""

    def __post_init__(self) -> None:
        self._store = Store(self.location)

    def render_model_list(self) -> str:
        now = datetime.now(UTC)
        overviews, errors = load_overviews(self._store)
        if not overviews and not errors:
            self._store.require_records()
        visible = (overview.select_visible(self.is_visible) for overview in overviews)
        models = sorted((each for each in visible if each.runs), key=lambda o: o.get_sort_key(now))
        # An unreadable model has no known DAG.
        errors = errors if self.is_visible(None) else {}
        return render_page("models", self.build_url, models=models, errors=errors, now=now)

    def render_model(self, model: str, before: datetime | None = None) -> str:
        """Render the model's newest `RUNS_PER_PAGE` runs up to `before`."""
        entries = self._store.list_earlier_runs(model, before, RUNS_PER_PAGE)
        if not (runs := [run for run in entries if self.is_visible(run.run_id)]):
            raise RecordNotFoundError("no run of this model is stored, or you may not read its DAG")
        charted = [run for run in runs if run.task == runs[-1].task]
        grid_runs = charted[-GRID_RUN_COUNT:]
        map_concurrently = self._store.files.map_concurrently
        blocked = [run for run in runs if run.verdict != "pass"]
        overview = load_overview(self._store, get_model_key(model))
        overview = overview and overview.select_visible(self.is_visible)
        is_full_page = len(entries) == RUNS_PER_PAGE
        starts = dict(map_concurrently(lambda run: (run.id, run.start), runs))
        return render_page(
            "model",
            self.build_url,
            model=model,
            runs=runs,
            current=overview.current_run if overview and overview.runs else None,
            older=entries[0].as_of - timedelta(microseconds=1) if is_full_page else None,
            chart=render_means_chart(charted, starts),
            starts=starts,
            grid_runs=grid_runs,
            grid=build_status_grid(map_concurrently(self._load_statuses, grid_runs)),
            overrides=list(filter(None, map_concurrently(self._load_override, blocked))),
            runbooks=sorted(load_runbooks()),
            **self._load_champions(model, MAX_CHAMPION_ENTRIES),
        )

    def render_report(self, verdict_id: Any, links: dict[str, str], has_model_page: bool) -> str:
        """Return a stored report, with `links` and the model's champion above it."""
        entry = self._load_entry(verdict_id)
        banner = render_page(
            "banner",
            self.build_url,
            run=entry,
            links=links,
            has_model_page=has_model_page,
            override=self._load_override(entry),
            **self._load_champions(entry.model, 1),
        )
        # HTML starts the body at the first visible element, also before a `<body>` tag.
        head, separator, body = self._store.read_report(entry.id).partition("</style>")
        return f"{head}{separator}{banner}{body}"

    def read_report(self, verdict_id: Any) -> str:
        return self._store.read_report(self._load_entry(verdict_id).id)

    def _load_entry(self, verdict_id: Any) -> HistoryEntry:
        entry = self._store.load_entry(RecordId.parse(verdict_id, VERDICT))
        if entry is None or not self.is_visible(entry.run_id):
            raise RecordNotFoundError(
                "the API server finds no such verdict from a DAG that you may read. "
                "It needs the same store as the workers, at the same address"
            )
        return entry

    def _load_statuses(self, run: HistoryEntry) -> list[dict[str, Any]]:
        with suppress(CorruptRecordError):
            return load_group_statuses(self._store.files, run.id)
        return []

    def _load_override(self, run: HistoryEntry) -> Any:
        with suppress(CorruptRecordError):
            return load_override(self._store.files, run.id)
        return None

    def _load_champions(self, model: str, max_count: int) -> dict[str, Any]:
        """Return the visible entries of the champion log, newest first, and the current one."""
        log = ChampionLog(self._store.files, get_model_key(model))

        def read_entry(number: int) -> Champion | None:
            with suppress(BiasgateError):
                return log.read(number)
            return None

        numbers = log.list_numbers()[::-1][:max_count]
        entries = self._store.files.map_concurrently(read_entry, numbers)
        visible = [entry for entry in entries if entry and self.is_visible(entry.run_id)]
        return {
            "champion": visible[0] if visible and visible[0] is entries[0] else None,
            "has_champion": bool(entries),
            "champion_entries": visible,
        }


def render_runbook_page(name: str, build_url: UrlBuilder) -> str:
    if name not in load_runbooks():
        raise RecordNotFoundError(f"there is no runbook {name!r}")
    runbook = render_runbook(name, {}, lambda other: build_url(f"/runbooks/{other}"))
    return render_page("runbook", build_url, runbook=runbook)
