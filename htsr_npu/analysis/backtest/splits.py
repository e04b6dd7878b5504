"""Choose the recordings that a dataset has in one of its splits."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.wording import short_list
from htsr_npu.analysis.sources import NamedSource


def in_split(sources: Sequence[NamedSource], dataset: Path, split: str) -> list[NamedSource]:
    """The sources that are in this split. All of its files must be among them."""
    files = _files_by_split(dataset)
    if not (wanted := files.get(split)):
        raise HtsrError(f"{dataset} lists no recordings for {split}. Give a dataset that `data import` made from them.")
    others = {name for each, names in files.items() if each != split for name in names}
    if divided := [name for name in wanted if name in others]:
        raise HtsrError(
            f"{dataset} splits {short_list(divided, 3)} by time, and a backtest takes whole recordings. "
            "Without --data-dir, it counts all the rows that the model was not trained on."
        )
    # The dataset names a file by the end of its path.
    known, found = {*wanted, *others}, defaultdict(list)
    for source in sources:
        parts = PurePath(source.identity).parts
        tails = [source.identity, *("/".join(parts[at:]) for at in range(len(parts)))]
        found[next((each for each in tails if each in known), None)].append(source)
    if missing := [name for name in wanted if name not in found]:
        raise HtsrError(
            f"{short_list(missing, 3)}: in the {split} split of {dataset}, but not among these recordings. "
            "Give the folder that was imported."
        )
    if twice := next((name for name in wanted if found[name][1:]), None):
        raise HtsrError(
            f"{short_list([each.name for each in found[twice]], 3)} could each be the dataset's {twice}. "
            "Give only the files that were imported."
        )
    chosen = {found[name][0].identity for name in wanted}
    return [each for each in sources if each.identity in chosen]


def _files_by_split(dataset: Path) -> dict[str, list[str]]:
    path = dataset / "manifest.json"
    try:
        files = json.loads(path.read_bytes())["origin"].get("files", {})
        return {split: list(map(str, names)) for split, names in files.items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise HtsrError(f"{path} is missing or damaged. --data-dir takes a dataset from `data import`.") from None
