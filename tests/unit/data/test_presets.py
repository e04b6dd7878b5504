"""A preset sets what the published figures need, and the user's own options win over it."""

import pytest

from htsr_npu import UsageError
from htsr_npu._base.options import checked
from htsr_npu.data.keywords import ImportKeywords
from htsr_npu.data.options import crop_options, split_options
from htsr_npu.labels.presets import load_preset


@pytest.mark.parametrize(
    ("preset", "given", "injected"),
    [
        ("3w", {}, 300),
        ("skab", {}, 180),
        ("skab", {"inject": True}, 180),
        ("skab", {"injected": 20}, 20),
        ("skab", {"inject": False}, 0),
        ("skab", {"whole": True}, 0),
        (None, {}, 0),
        (None, {"inject": True}, 600),
    ],
)
def test_injected_faults(preset, given, injected):
    assert crop_options(checked(ImportKeywords, given), load_preset(preset)).injected == injected


def test_a_number_of_injected_faults_contradicts_no_inject():
    with pytest.raises(UsageError, match="not both"):
        crop_options(checked(ImportKeywords, {"inject": False, "injected": 20}), load_preset(None))


def test_a_presets_splits_give_way_to_other_groups():
    usual = [
        split_options(checked(ImportKeywords, each), load_preset("skab")).usual for each in ({}, {"group": "folder"})
    ]
    assert list(map(bool, usual)) == [True, False]
