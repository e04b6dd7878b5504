"""The steps of a fleet's analysis. A file that has not changed is not read, and a window is asked about only once."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from htsr_npu._base.documents import to_document
from htsr_npu._base.errors import HtsrError
from htsr_npu._base.pages import write_page
from htsr_npu._base.progress import counting, inform
from htsr_npu._base.staging import EVENTS, PAGE, file_name, replace_text, require_replaceable, require_writable
from htsr_npu._base.wording import counted
from htsr_npu.analysis.asking import WindowClient
from htsr_npu.analysis.fleet.state import State
from htsr_npu.analysis.fleet.table import analyzed_stretches, write_table
from htsr_npu.analysis.fleet.types import FileResult, Fleet
from htsr_npu.analysis.job import NO_NORMAL_PERIOD, Analyzer, not_explained
from htsr_npu.analysis.judging import ACCEPTING, is_a_doubt
from htsr_npu.analysis.levels import head_of, period_of
from htsr_npu.analysis.memory import Machines, Visit, machine_of
from htsr_npu.analysis.options import despite_a_full_disk
from htsr_npu.analysis.page import write_report
from htsr_npu.analysis.sources import NamedSource
from htsr_npu.analysis.types import IncompleteAnalysis
from htsr_npu.inference.cache import Cache, key_of
from htsr_npu.inference.replies import printable
from htsr_npu.series.reader import ReadOptions, read_export
from htsr_npu.series.series import Series
from htsr_npu.task.claim import URGENCIES

INDEX, TABLE, PAGES, STATE = "index.html", "events.csv", "pages", ".state"
PLOTTED_WINDOWS, PROBLEMS_SHOWN = 4, 5
WORST_FIRST = ("fault", "failed", "unusable", "incomplete", "normal")


@dataclass(frozen=True)
class FleetJob:
    """One call of `analyze` on several exports, which writes into the folder `out`."""

    sources: Sequence[NamedSource]
    read_options: ReadOptions
    analyzer: Analyzer
    out: Path
    label_column: str | None = None
    # By their files' stems, and also for exports that are gone, whose machines may have new ones.
    _states: dict[str, State] = field(default_factory=dict)
    _machines: Machines = field(default_factory=Machines)
    _accepted: dict[str, set[tuple[float, float]]] = field(default_factory=lambda: defaultdict(set))
    # By an export's identity, why each of its events got no answer from the model.
    _unexplained: dict[str, list[str]] = field(default_factory=dict)
    # Why each file could not be written.
    _unwritten: dict[Path, str] = field(default_factory=dict)

    def run(self, warnings: Sequence[str]) -> Fleet:
        """`warnings` is the list in which the call's warnings are being collected."""
        index, table, lock = self.out / INDEX, self.out / TABLE, self.out / STATE / "lock"
        # Before anything is made in someone else's folder.
        EVENTS.refuse_other_files(table)
        with despite_a_full_disk():
            require_replaceable(index, PAGE)
            require_replaceable(table, EVENTS, [each.source for each in self.sources])
            require_writable(lock)
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise HtsrError(
                    f"Another command is writing {self.out}. Wait for it, or choose another --out."
                ) from None
            except OSError as error:
                self._unwritten[lock] = f"{lock}: {error.strerror}"
            with self.analyzer.asking() as (judging, named):
                summaries = sorted(self._summaries(judging, named), key=_rank)
            with self._writing(table):
                write_table(summaries, table, self.out / STATE / "table")
            counts = {verdict: sum(each.verdict == verdict for each in summaries) for verdict in WORST_FIRST}
            model, screen = self.analyzer.named_model.name, self.analyzer.screen
            about = {"model": model, "screen": screen, "calls": named.calls, "rule": self.analyzer.rule, "table": TABLE}
            with self._writing(index):
                title = counted(len(summaries), "export")
                write_page(
                    "fleet", index, title=title, files=summaries, counts=counts, warned=_warned(summaries), **about
                )
        files = tuple(replace(each, page=each.page and self.out / each.page) for each in summaries)
        fleet = Fleet(files, index, table, tuple(warnings), model, tuple(self._unwritten), screen, named.calls)
        if problems := self._problems(fleet):
            raise IncompleteAnalysis("\n".join(problems), fleet)
        return fleet

    def _problems(self, fleet: Fleet) -> list[str]:
        problems = []
        if hiding := [printable(f"  {each.name}: {each.problem}") for each in fleet.files if each.problem]:
            problems += [f"{len(hiding)} of {len(fleet.files)} exports may hide a fault.", *hiding[:PROBLEMS_SHOWN]]
        if any(is_a_doubt(each.problem or "") for each in fleet.files):
            problems.append(ACCEPTING)
        if failures := [each for own in self._unexplained.values() for each in own]:
            problems.append(not_explained(failures))
        if self._unwritten:
            reasons = [printable(f"  {each}") for each in self._unwritten.values()]
            problems += [
                f"{counted(len(reasons), 'file')} could not be written. The verdicts stand.",
                *reasons[-PROBLEMS_SHOWN:],
            ]
        states = (self._states.get(_stem(each), State()) for each in self.sources)
        if self.analyzer.align_options.normal_period and not any(each.has_the_period for each in states):
            problems.append(NO_NORMAL_PERIOD)
        return problems

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        """What was found is reported, whatever cannot be written."""
        try:
            yield
            self._unwritten.pop(path, None)
        except (OSError, HtsrError) as error:
            self._unwritten[path] = f"{path}: {error.strerror}" if isinstance(error, OSError) else str(error)

    def _summaries(self, judging: WindowClient, named: WindowClient) -> list[FileResult]:
        analyzer = self.analyzer
        summaries = {}
        for path in sorted((self.out / STATE).glob("*.json")):
            self._keep(path.stem, State.read(path))
        with counting("Analyzing exports") as advance:
            settings = [self.read_options, analyzer.align_options, analyzer.window_options, analyzer.rule]
            key = key_of(
                State().format_version, judging.key, list(map(repr, settings)), self.label_column, analyzer.screen
            )
            try:
                for source in self.sources:
                    summaries[source.identity] = self._summary(source, judging, named, key)
                    advance(len(self.sources))
                # Only reading the exports tells their order in time. Those whose past has thereby changed are redone.
                read = [each for each in self.sources if summaries[each.identity].verdict != "failed"]
                for source in sorted(read, key=lambda each: self._states[_stem(each)].visits[-1].start):
                    if (state := self._states[_stem(source)]).inherited != self._inheritance(state.visits[-1]):
                        state.stamp = None
                        summaries[source.identity] = self._summary(source, judging, named, key)
            except KeyboardInterrupt:
                if analyzer.model.is_known:
                    inform(f"Stopped. The answers so far are kept in {self.out}; run it again to go on.")
                raise
        return list(summaries.values())

    def _summary(
        self, source: NamedSource, judging: WindowClient, named: WindowClient, settings_key: str
    ) -> FileResult:
        stem = _stem(source)
        earlier = self._states.get(stem, State())
        try:
            # Taken before the file is read, so that rows which arrive meanwhile count as a change.
            stamp = source.stamp and key_of(settings_key, source.stamp)
            known = earlier.summary if stamp and earlier.stamp == stamp else None
            is_explained = known and earlier.explained_by == self._explainer_key(known, named)
            if known and is_explained and (known.page is None or PAGE.is_in(self.out / known.page)):
                return replace(known, name=source.name)
            state = self._analyzed(source, judging, named, earlier, stamp or None)
        except (HtsrError, OSError) as error:
            if judging.is_starting:
                raise
            return FileResult(source.name, "failed", problem=str(error).removeprefix(f"{source.source}").lstrip(":, "))
        self._keep(stem, state)
        with self._writing(path := self.out / STATE / f"{stem}.json"):
            replace_text(path, json.dumps(to_document(state.model_dump())))
        assert state.summary
        return state.summary

    def _explainer_key(self, summary: FileResult, named: WindowClient) -> str | None:
        """Only an export with events depends on the model, and an endpoint has to be asked for its key."""
        if not (self.analyzer.screen and summary.events):
            return None
        try:
            return named.key
        except HtsrError:
            return ""

    def _keep(self, stem: str, state: State) -> None:
        self._states[stem] = state
        for visit in state.visits:
            self._machines.add(visit)
            self._accepted[visit.machine].update(state.accepted)

    def _inheritance(self, visit: Visit) -> str:
        """A digest of all that an export is judged against."""
        periods = [each for each in self._accepted[visit.machine] if each[0] <= visit.end and each[1] >= visit.start]
        return key_of(repr(self._machines.memory_for(visit)), sorted(periods))

    def _analyzed(
        self, source: NamedSource, judging: WindowClient, named: WindowClient, earlier: State, stamp: str | None
    ) -> State:
        export = read_export(source.source, self.read_options, self.label_column)
        machine = machine_of(source.identity)
        given = self.analyzer.accepted(export)
        self._accepted[machine].update(given)
        analyzer = replace(self.analyzer, remembered=sorted(self._accepted[machine]))
        aligned, spans = analyzer.aligned(export, source.file)
        visit = _visit(source.identity, machine, aligned.series, earlier)
        memory = self._machines.memory_for(visit)
        accepted = analyzer.accepted(export)
        if not accepted:
            aligned = replace(aligned, series=replace(aligned.series, bands=aligned.series.bands | memory.bands))
        calls_before = named.calls
        with self._cache(source) as cache:
            windows = judging.ask(aligned, spans, cache=cache)
            diagnosis = analyzer.diagnosis(export, aligned, windows, memory)
            if explanations := diagnosis.explanations:
                explanations.ask(named, cache)
                self._unexplained[source.identity] = explanations.failures
                windows = [*windows, *(each.window for each in explanations.found)]
        judgement = diagnosis.judgement
        analysis = analyzer.analysis(diagnosis, Path(source.name), named.calls - calls_before)

        # Rows of another content are no reason to take two events for one.
        is_continued = export.clock or not earlier.visits or earlier.visits[-1].start == visit.start
        identity = source.identity if is_continued else f"{source.identity} {visit.head}"
        events, gone = (earlier if is_continued else State()).with_ids(analysis.events, identity)
        page = self.out / PAGES / f"{_stem(source)}.html"
        with self._writing(page):
            if analysis.verdict != "normal":
                # The detector never sees a window's plot.
                write_report(page, analysis, diagnosis, named.model, 0 if named.model.detector else PLOTTED_WINDOWS)
            elif PAGE.is_in(page):
                page.unlink()
        may_hide_a_fault = analysis.verdict == "incomplete" or any(each.problem for each in analysis.windows)
        has_page = analysis.verdict != "normal" and page not in self._unwritten
        summary = FileResult(
            name=source.name,
            verdict=analysis.verdict,
            urgency=analysis.urgency,
            events=events,
            is_ongoing=any(each.rows[1] >= len(export.series) or judgement.ends_in_a_fault for each in events),
            problem=analysis.not_judged[0].reason if may_hide_a_fault else None,
            warnings=analysis.warnings,
            page=page.relative_to(self.out) if has_page else None,
            not_judged=analysis.not_judged,
            analyzed=analyzed_stretches(export, events, analysis.not_judged),
        )
        is_final = page not in self._unwritten and not any(each.is_worth_asking_again for each in windows)
        visit = replace(
            visit, references=judgement.references, bands=aligned.series.bands if accepted else memory.bands
        )
        return State(
            stamp=stamp if is_final else None,
            inherited=self._inheritance(visit),
            explained_by=self._explainer_key(summary, named),
            summary=summary,
            visits=[*[each for each in earlier.visits if each.start < visit.start][-1:], visit],
            accepted=sorted({*earlier.accepted, *given}),
            has_the_period=bool(given),
            gone=gone,
        )

    @contextmanager
    def _cache(self, source: NamedSource) -> Iterator[Cache | None]:
        path = self.out / STATE / f"{_stem(source)}.jsonl"
        cache = None
        with self._writing(path):
            cache = Cache(path)
        yield cache
        if cache and cache.unsaved:
            self._unwritten[path] = cache.unsaved


def _warned(files: Sequence[FileResult]) -> list[str]:
    """Each warning once, with the exports that it is about."""
    about = defaultdict(list)
    for file in files:
        for warning in file.warnings:
            about[warning].append(file.name)
    return [f"{', '.join(names)}: {warning}" for warning, names in about.items()]


def _stem(source: NamedSource) -> str:
    return f"{file_name(Path(source.name).stem)}-{key_of(source.identity)[:8]}"


def _visit(path: str, machine: str, series: Series, earlier: State) -> Visit:
    """An export without a clock is dated by when its first rows were first seen."""
    head = head_of(series)
    seen = next((each.start for each in earlier.visits if each.head == head), time.time())
    return Visit(path, machine, *(period_of(series) or (seen, seen)), len(series), head)


def _rank(file: FileResult) -> tuple[Any, ...]:
    """Faults come first: the most urgent, then those that go on, then the surest. Then what could not be judged."""
    surest = max((each.probability or 0 for each in file.events), default=0)
    urgency = URGENCIES.index(file.urgency or "none")
    return WORST_FIRST.index(file.verdict), -urgency, not file.is_ongoing, -surest, file.name
