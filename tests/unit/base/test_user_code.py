"""A user's own Python file, such as a reward or tools."""

from htsr_npu._base.user_code import load_file


def test_a_file_runs_once_and_again_after_an_edit(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("WEIGHT = 1")
    assert load_file(path) is load_file(path)
    path.write_text("WEIGHT = 20")
    assert load_file(path).WEIGHT == 20
