"""Group a batch's rows by question, and put them in order. A row's key is `{uid}_{answer}_{turn}`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tensordict import TensorDict
from transfer_queue import KVBatchMeta

from htsr_npu.verl_ext.group_engine.micro_batches import deal

# Reads the rows with these keys, in this partition, and of them these fields. In a run it is the transfer queue's.
ReadRows = Callable[[list[str], str, list[str]], TensorDict]
# Far more than can be under way. Questions that verl drops never come back, so the oldest must be forgotten.
MOST_WAITING = 100_000


def uid_of(key: str) -> str:
    """The question that a row answers."""
    return key.rsplit("_", 2)[0]


def all_groups(batch: KVBatchMeta) -> list[list[int]]:
    """The numbers of each question's rows."""
    rows = defaultdict(list)
    for row, key in enumerate(batch.keys):
        rows[uid_of(key)].append(row)
    return list(rows.values())


def real_groups(batch: KVBatchMeta) -> list[list[int]]:
    """The numbers of each question's rows, without the rows that verl pads a batch with."""
    return [rows for rows in all_groups(batch) if not batch.tags[rows[0]].get("is_padding")]


class RowOrder:
    """Puts a step's rows in an order that does not depend on which answer finished first.

    Sums in another order would give a repeated run other weights.
    """

    def __init__(self, read: ReadRows) -> None:
        self._read = read
        self._waiting: list[str] = []

    def note_questions(self, uids: Iterable[str]) -> None:
        """Call this as the questions go to the rollout."""
        self._waiting = [*self._waiting, *uids][-MOST_WAITING:]

    def sort(self, batch: KVBatchMeta) -> None:
        """Order the rows as their questions were asked, and a question's by their tokens."""
        places = {uid: place for place, uid in enumerate(self._waiting)}
        uids = list(map(uid_of, batch.keys))
        answers = self._read(batch.keys, batch.partition_id, ["responses"])["responses"].unbind()
        ranks = [(places.get(uid, -1), answer.tolist()) for uid, answer in zip(uids, answers, strict=True)]
        batch.reorder(sorted(range(len(ranks)), key=ranks.__getitem__))
        self.forget(batch.keys)

    def forget(self, keys: Iterable[str]) -> None:
        """Call this for rows that are no longer under way."""
        answered = set(map(uid_of, keys))
        self._waiting = [uid for uid in self._waiting if uid not in answered]


def balance_groups(batch: KVBatchMeta, keys_in_order: Sequence[str], ranks: int, mini_batch: int) -> None:
    """Keep each group on one rank and in one mini-batch, and give the ranks like work in each mini-batch.

    Mini-batches take their groups as `keys_in_order` has them. Padding is not among those keys, and goes last.
    """
    places = {key: place for place, key in enumerate(keys_in_order)}
    groups = sorted(all_groups(batch), key=lambda rows: places.get(batch.keys[rows[0]], len(places)))
    costs = [
        batch.tags[rows[0]]["prompt_len"] + sum(batch.tags[row]["response_len"] for row in rows) for rows in groups
    ]
    batch.reorder([row for index in deal(costs, ranks, mini_batch) for row in groups[index]])
