"""The trainer's process imports while doctor checks, and runs only once it is told to."""

import os
from contextlib import closing

import psutil
import pytest

from htsr_npu.training.standby import Standby

PROGRAM = """
import os, sys
import dependency
if __name__ == "__main__":
    print(sys.argv[1:], os.environ["LATE"], dependency.SEEN)
    sys.exit(3)
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "dependency.py").write_text("import os\nSEEN = os.environ.get('LATE')")
    return os.environ | {"PYTHONPATH": str(tmp_path)}


def run_in_standby(env, log):
    with closing(Standby()) as standby:
        standby.prepare("program", env)
        session = standby.start(["a=b c", "运行"], env | {"LATE": "late"}, log)
        assert standby.start([], env, log) is None, "a restart gets a new process"
    code = session.child.wait(60)
    session.end(grace=0)
    return code, log.read_text()


def test_it_runs_with_the_final_arguments_what_it_imported_earlier(env, tmp_path):
    assert run_in_standby(env, tmp_path / "log") == (3, "['a=b c', '运行'] late None\n")


def test_a_failed_import_reaches_the_runs_log(env, tmp_path):
    (tmp_path / "dependency.py").write_text("raise RuntimeError('a broken package')")
    code, log = run_in_standby(env, tmp_path / "log")
    assert code == 1
    assert "RuntimeError: a broken package" in log


def test_a_launch_that_is_refused_leaves_no_process(env):
    before = set(psutil.Process().children())
    with closing(Standby()) as standby:
        standby.prepare("program", env)
        assert set(psutil.Process().children()) > before
    assert set(psutil.Process().children()) <= before
