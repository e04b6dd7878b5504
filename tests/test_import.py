"""A file as people save it reads as the clean one does, or is refused with the cause."""

import re

import numpy as np
import pytest
from htsr_npu.data.labels import Labelling, read_labelled
from hypothesis import given
from hypothesis import strategies as st

from harness import htsr
from htsr_npu.errors import HtsrError
from htsr_npu.series.series import Span

ROWS = [f"2024-03-{1 + i // 24:02d} {i % 24:02d}:00:00,{i + 0.25},{-i / 2},{int(10 <= i < 20)}" for i in range(60)]
HEADER = "time,pressure,温度,anomaly"
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "negatives in brackets": re.sub(r",-([\d.]+)", r",(\1)", CLEAN),
    "trailing minus": re.sub(r",-([\d.]+)", r",\1-", CLEAN),
    "full-width digits": CLEAN.replace(".25", ".\uff12\uff15"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "Pump 3, east hall\n\n" + CLEAN,
    "padded title": "Pump 3,,,\n" + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "capitals": CLEAN.replace("anomaly", "ANOMALY").replace("time", "Date Time"),
    "words": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n"),
    "newest first": "\n".join([HEADER, *reversed(ROWS)]),
    "repeated header": "\n".join([HEADER, *ROWS[:30], HEADER, *ROWS[30:]]),
    "pandas index": "\n".join(["," + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gbk": CLEAN.encode("gbk"),
}


def read(folder, content, **labelling):
    path = folder / "export.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    notes = []
    return read_labelled(path, "export.csv", Labelling(**labelling), notes), notes


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(tmp_path, form):
    labelled, _ = read(tmp_path, FORMS[form])
    assert labelled.series.channels == ["pressure", "温度"]
    assert labelled.series.values.tolist() == [[i + 0.25, -i / 2] for i in range(60)]
    assert labelled.spans == [Span(10, 20)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "needs a header"),
        (CLEAN.replace(",1\n", ",maybe\n"), "row 11 has 'maybe'"),
        (CLEAN.replace("温度", "Pressure"), "'pressure' twice"),
        (CLEAN.replace("温度", "label"), "choose with --label-column"),
        (CLEAN + "2024-04-01,1,2,0,9\n", "more cells than the header"),
        ("flow;anomaly\n1,250;0\n2,500;1\n", "decimals or thousands"),
    ],
    ids=range(6),
)
def test_an_unclear_file_is_refused(tmp_path, content, message):
    with pytest.raises(HtsrError, match=message):
        read(tmp_path, content)


def test_status_words_become_gaps_and_are_noted(tmp_path):
    labelled, notes = read(tmp_path, CLEAN.replace(",3.25,", ",Comm Fail,"))
    assert np.isnan(labelled.series.values[3, 0])
    assert notes == ["export.csv: 1 cells of 'pressure' are not numbers and are drawn as gaps"]


def test_an_unlabelled_file_is_normal_only_if_the_user_says_so(tmp_path):
    unlabelled = CLEAN.replace("anomaly", "valve")
    labelled, notes = read(tmp_path, unlabelled)
    assert labelled is None
    assert "--normal" in notes[0]
    assert read(tmp_path, unlabelled, normal=["export.*"])[0].spans == []
    labelled, _ = read(tmp_path, unlabelled, column="Valve", causes={"*.csv": "Stuck valve"}, channels=["PRESSURE"])
    assert (labelled.spans, labelled.series.channels) == ([Span(10, 20, "stuck_valve")], ["pressure"])


@given(st.text('a1.,;\t"\n -', max_size=60) | st.binary(max_size=60), st.booleans())
def test_any_file_is_read_or_refused(tmp_path_factory, content, with_header):
    content = content if isinstance(content, bytes) else content.encode()
    try:
        labelled, notes = read(tmp_path_factory.getbasetemp(), b"time,x,label\n" * with_header + content)
    except HtsrError as error:
        assert "export.csv" in str(error)
    else:
        assert notes if labelled is None else labelled.series.values.shape[1] == len(labelled.series.channels)


def test_too_few_files_are_explained(tmp_path):
    (tmp_path / "one.csv").write_text(CLEAN)
    result = htsr("data", "import", tmp_path, "--out", tmp_path / "out", expect=1)
    assert "3 usable files" in result.stderr
    assert "60 rows give no usable --window of 500" in result.stderr
