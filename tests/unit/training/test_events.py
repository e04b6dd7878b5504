"""Workers tell the supervisor of their progress and failures through records, whatever their log says."""

import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import reporting_to
from htsr_npu.runs import events
from htsr_npu.runs.events import EventKind, EventReader
from htsr_npu.runs.folder import RunFolder
from htsr_npu.stack.log_patterns import RunFailure
from htsr_npu.training.supervisor.supervise import supervise

FAILURES = [kind for kind in EventKind if kind.is_failure]


def supervised(folder, code):
    """What is reported of a worker that runs `code`."""
    run, heard = RunFolder(folder), []
    program = f"import time\nfrom htsr_npu.runs.events import EventKind, record\n{code}"
    with reporting_to(heard.append):
        env = os.environ | {events.METRICS_VARIABLE: str(run.metrics)}
        supervise([sys.executable, "-c", program], env, run, lambda *_: None, seconds=60)
    return [(each.kind, each.message) for each in heard]


@pytest.mark.parametrize("kind", FAILURES)
def test_a_recorded_failure_ends_the_run_for_good_though_the_process_exits_0(kind, tmp_path):
    with pytest.raises(RunFailure, match="任意 words\n  and a remedy") as caught:
        supervised(tmp_path, f"record(EventKind.{kind.name}, '任意 words\\nand a remedy')")
    assert (caught.value.kind, caught.value.may_pass) == (kind.value, False)


def test_the_first_failure_is_the_cause_and_a_process_that_would_hang_is_ended(tmp_path):
    code = "print('A worker died or was killed', flush=True); record(EventKind.SAMPLER_STALE, 'first')\n"
    with pytest.raises(RunFailure, match="first") as caught:
        supervised(tmp_path, code + "record(EventKind.NOT_FINITE, 'second'); time.sleep(100)")
    assert caught.value.kind == "sampler-stale"


def test_our_own_words_in_a_log_end_nothing(tmp_path):
    said = "HtsrError: Self-check failed: a reward is not finite. This run cannot check the flow meter."
    assert supervised(tmp_path, f"print({said!r})") == []
    assert said in RunFolder(tmp_path).log.read_text()


def test_what_several_workers_say_is_reported_once(tmp_path):
    code = "record(EventKind.STAGE, 'loaded')\nfor rank in range(3): record(EventKind.CHECK_SKIPPED, 'unchecked')"
    assert supervised(tmp_path, code) == [("info", "loaded"), ("warning", "unchecked")]


def test_an_earlier_attempts_failure_does_not_end_the_next(tmp_path):
    with pytest.raises(RunFailure):
        supervised(tmp_path, "record(EventKind.NOT_FINITE, 'then')")
    assert supervised(tmp_path, "record(EventKind.STAGE, 'now')") == [("info", "now")]


def test_an_error_of_ours_is_recorded_once_however_many_places_it_passes(tmp_path, monkeypatch):
    monkeypatch.setenv(events.METRICS_VARIABLE, str(RunFolder(tmp_path).metrics))
    with pytest.raises(HtsrError, match="Row 3"), events.recording_errors(), events.recording_errors():
        raise HtsrError("Row 3 is too long.")
    assert [(each.kind, each.message) for each in EventReader(tmp_path).new_events()] == [
        (EventKind.BAD_INPUT, "Row 3 is too long.")
    ]


@given(st.text(), st.binary(max_size=40), st.integers(1, 60))
def test_an_event_is_read_whole_and_once_among_damaged_lines(tmp_path_factory, message, damage, cut):
    folder = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(events.METRICS_VARIABLE, str(RunFolder(folder).metrics))
        events.record(EventKind.STAGE, message)
    (path,) = (folder / events.FOLDER).iterdir()
    line, reader = path.read_bytes(), EventReader(folder)
    path.write_bytes(damage + b"\n" + line[:cut])
    assert reader.new_events() == []
    path.write_bytes(damage + b"\n" + line)
    assert [each.message for each in reader.new_events()] == [message]
    assert reader.new_events() == []
