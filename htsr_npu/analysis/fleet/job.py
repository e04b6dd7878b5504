"""The steps of a fleet's analysis. A file that has not changed is not read, and a window is asked about only once."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.pages import write_page
from htsr_npu._base.progress import counting, inform
from htsr_npu._base.staging import file_name, replace_text, require_writable
from htsr_npu._base.wording import counted
from htsr_npu.analysis.asking import Asker, asking
from htsr_npu.analysis.diagnosis import write_report
from htsr_npu.analysis.fleet.table import write_table
from htsr_npu.analysis.fleet.types import FORMAT_VERSION, Fleet, Summary
from htsr_npu.analysis.job import Method
from htsr_npu.analysis.sources import NamedSource
from htsr_npu.analysis.types import IncompleteAnalysis
from htsr_npu.inference.cache import Cache, key_of
from htsr_npu.inference.replies import printable
from htsr_npu.series.reader import ReadOptions, read_export
from htsr_npu.task.card import PlotSettings
from htsr_npu.task.claim import URGENCIES

INDEX, TABLE, PAGES, STATE = "index.html", "events.csv", "pages", ".state"
PLOTTED_WINDOWS, PROBLEMS_SHOWN = 4, 5
WORST_FIRST = ("fault", "failed", "unusable", "incomplete", "normal")


@dataclass(frozen=True)
class FleetJob:
    """One call of `analyze` on several exports, which writes into the folder `out`."""

    sources: Sequence[NamedSource]
    read_options: ReadOptions
    method: Method
    out: Path

    def run(self, warnings: Sequence[str]) -> Fleet:
        """`warnings` is the list in which the call's warnings are being collected."""
        for path in (INDEX, TABLE, f"{STATE}/lock", f"{PAGES}/{INDEX}"):
            require_writable(self.out / path)
        try:
            with FileLock(self.out / STATE / "lock", timeout=0):
                summaries = sorted(self._summaries(), key=_rank)
                write_table(summaries, self.out / TABLE, self.out / STATE / "table")
                counts = {verdict: sum(each["verdict"] == verdict for each in summaries) for verdict in WORST_FIRST}
                about = {"model": self.method.model.name, "rule": self.method.rule, "table": TABLE, "counts": counts}
                write_page("fleet", self.out / INDEX, title=counted(len(summaries), "export"), files=summaries, **about)
        except Timeout:
            raise HtsrError(f"Another command is writing {self.out}. Wait for it, or choose another --out.") from None
        fleet = Fleet.of(summaries, self.method.model.name, self.out / INDEX, self.out / TABLE, warnings)
        if problems := [printable(f"{each.name}: {each.problem}") for each in fleet.files if each.problem]:
            heading = f"{len(problems)} of {len(summaries)} exports may hide a fault. {fleet.index} lists them."
            raise IncompleteAnalysis("\n  ".join([heading, *problems[:PROBLEMS_SHOWN]]), fleet)
        return fleet

    def _summaries(self) -> list[Summary]:
        method, summaries = self.method, []
        with asking(method.model, method.window_options) as asker, counting("Analyzing exports") as advance:
            settings = [self.read_options, method.align_options, method.window_options, method.rule]
            key = key_of(FORMAT_VERSION, asker.key, list(map(repr, settings)))
            try:
                for source in self.sources:
                    summaries.append(self._summary(source, asker, key))
                    advance(len(self.sources))
            except KeyboardInterrupt:
                inform(f"Stopped. The answers so far are kept in {self.out}; run it again to go on.")
                raise
        return summaries

    def _summary(self, source: NamedSource, asker: Asker, method_key: str) -> Summary:
        stem = f"{file_name(Path(source.name).stem)}-{key_of(source.identity)[:8]}"
        state, page = self.out / STATE / f"{stem}.json", f"{PAGES}/{stem}.html"
        earlier = _read_state(state)
        try:
            # Taken before the file is read, so that rows which arrive meanwhile count as a change.
            stamp = source.stamp and key_of(method_key, source.stamp)
            if (
                stamp
                and earlier.get("stamp") == stamp
                and all((self.out / each).is_file() for each in filter(None, [earlier["summary"]["page"]]))
            ):
                return earlier["summary"] | {"name": source.name}
            summary, is_final = self._analyzed(source, asker, page, state.with_suffix(".jsonl"), earlier)
        except (HtsrError, OSError) as error:
            if asker.is_starting:
                raise
            return _summary_of(source.name, problem=str(error).removeprefix(f"{source.source}").lstrip(":, "))
        kept = {"format_version": FORMAT_VERSION, "stamp": stamp if is_final else None, "summary": summary}
        replace_text(state, json.dumps(kept))
        return summary

    def _analyzed(
        self, source: NamedSource, asker: Asker, page: str, answers: Path, earlier: dict[str, Any]
    ) -> tuple[Summary, bool]:
        """A file's summary, and whether asking again could not improve it."""
        method, export = self.method, read_export(source.source, self.read_options)
        aligned, spans = method.aligned(export, source.file)
        diagnosis, windows = method.diagnosis(
            export, source.file, aligned, asker.ask(aligned, spans, cache=Cache(answers))
        )
        events = diagnosis["events"]
        _keep_ids(events, earlier.get("summary", {}).get("events", []), source.identity)
        if has_page := diagnosis["verdict"] != "normal":
            # The detector never sees a window's plot.
            plotted = 0 if method.model.detector else PLOTTED_WINDOWS
            plot = method.model.card.plot or PlotSettings()
            write_report(self.out / page, diagnosis | {"file": source.name}, export, aligned, windows, plot, plotted)
        else:
            (self.out / page).unlink(missing_ok=True)
        may_hide_a_fault = diagnosis["unusable_windows"] or diagnosis["verdict"] == "incomplete"
        summary = _summary_of(
            source.name,
            **{key: diagnosis[key] for key in ("verdict", "urgency", "events", "warnings")},
            is_ongoing=any(each["rows"][1] >= len(export.series) for each in events),
            problem=diagnosis["not_judged"][0]["reason"] if may_hide_a_fault else None,
            page=page if has_page else None,
        )
        return summary, not any(each.problem and not each.answer for each in windows)


def _summary_of(name: str, **known: Any) -> Summary:
    nothing = dict.fromkeys(("urgency", "problem", "page"))
    return {"name": name, "verdict": "failed", "events": [], "is_ongoing": False, "warnings": [], **nothing, **known}


def _read_state(path: Path) -> dict[str, Any]:
    """A damaged one counts as none, and the file is analyzed again."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        state = json.loads(path.read_bytes())
        if state["format_version"] == FORMAT_VERSION and state["summary"].keys() == _summary_of("").keys():
            return state
    return {}


def _keep_ids(events: list[dict[str, Any]], earlier: list[dict[str, Any]], identity: str) -> None:
    """Give each event the id of an earlier run's event that it overlaps, and of its own cause if there is one."""

    def edges(event: dict[str, Any]) -> tuple[Any, Any]:
        if event["start"]:
            return datetime.fromisoformat(event["start"]).timestamp(), datetime.fromisoformat(event["end"]).timestamp()
        return event["rows"][0], event["rows"][1] - 1

    free, new = [(old, *edges(old)) for old in earlier], list(events)
    for needs_the_cause in (True, False):
        for event in list(new):
            start, end = edges(event)
            fitting = (each for each in free if each[1] <= end and each[2] >= start)
            if match := next(
                (each for each in fitting if not needs_the_cause or each[0]["cause"] == event["cause"]), None
            ):
                event["id"] = match[0]["id"]
                free.remove(match)
                new.remove(event)
    for event in new:
        event["id"] = f"e-{key_of(identity, event['id'], [each['id'] for each in earlier])[:10]}"


def _rank(summary: Summary) -> tuple[Any, ...]:
    """Faults come first: the most urgent, then those that go on, then the surest. Then what could not be judged."""
    surest = max((each["probability"] or 0 for each in summary["events"]), default=0)
    urgency = URGENCIES.index(summary["urgency"] or "none")
    return WORST_FIRST.index(summary["verdict"]), -urgency, not summary["is_ongoing"], -surest, summary["name"]
