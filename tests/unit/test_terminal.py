"""What a command shows of its progress."""

from htsr_npu._base.progress import counting
from htsr_npu.cli import progress


def test_a_log_line_names_every_count_that_is_under_way(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
    with progress.terminal(), counting("Files") as file_done:
        for _ in range(2):
            with counting("Windows") as window_done:
                window_done(1)
            file_done(2)
    assert capsys.readouterr().err.splitlines() == [
        "Files: 0; Windows: 1/1",
        "Files: 1/2",
        "Files: 1/2; Windows: 1/1",
        "Files: 2/2",
    ]
