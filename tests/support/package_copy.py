"""A copy of the package and its launch scripts, into which a test can drop the files that a developer would add."""

import shutil

from harness import ROOT


def copy_with(folder, files):
    """`files` gives the text of each new file by its path. A Python started in the copy imports it, and not ours."""
    for name in ("htsr_npu", "launch", "patches"):
        # With the bytecode, which saves each process from compiling the package.
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "patch_summary.yaml", folder)
    for name, text in files.items():
        assert not (folder / name).exists()
        (folder / name).write_text(text)
    return folder
