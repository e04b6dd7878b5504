"""Tell when a run can learn nothing more, and why. GRPO has a gradient only where a group's rewards differ."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from omegaconf import DictConfig

from htsr_npu.config.options import RecipeOptions
from htsr_npu.runs import metrics

# The kinds of failure, on which programs may rely.
COLLAPSED, NO_VALID_ANSWER = "collapsed", "no-valid-answer"
# A few flat steps get a warning. With small batches they come by chance, so a stop also takes so many groups.
STEPS_TO_WARN, GROUPS_TO_STOP = 3, 64
# A run that ends before a stop is due still fails if all its steps were flat, and it had so many.
SHORTEST_FAILED_RUN = 5
# A collapsed policy still writes a stray answer now and then. If that scores lower, it only confirms the collapse.
MOST_GROUPS_WITH_STRAYS = 0.5
# Of the way from the lowest reward to the highest.
SOLVED = 0.9
# These learn from rewards that differ between questions too.
UNGROUPED_ESTIMATORS = ("gae", "reinforce_plus_plus", "remax")

Step = Mapping[str, Any]


@dataclass(frozen=True)
class DeadEnd:
    """Why the latest steps taught nothing. `kind` is None where that is no failure."""

    kind: str | None
    cause: str
    remedy: str


class FlatSteps:
    """Follows the steps in a row in which no answer beat its group's usual one. `earlier` are those before a resume."""

    def __init__(self, settings: DictConfig, total_steps: int, earlier: Iterable[Step], warm_start: str) -> None:
        options, answers = RecipeOptions.of(settings), settings.actor_rollout_ref.rollout.n
        self._patience, self._total_steps, self._warm_start = options.max_flat_steps, total_steps, warm_start
        self._groups_a_step = settings.data.train_batch_size
        self._is_grouped = answers > 1 and settings.algorithm.adv_estimator not in UNGROUPED_ESTIMATORS
        # By convention, a reward gives 1 for a right answer.
        self._full_marks = options.task_weight or sum(each.weight for each in options.rewards.values())
        self._lowest, self._highest, self._has_learned = math.inf, -math.inf, False
        self._flat: list[Step] = []
        for data in earlier:
            self.note(data)
        # The user may have resumed with a remedy.
        self._flat.clear()

    def note(self, data: Step) -> None:
        extremes = data.get(metrics.LOWEST_REWARD), data.get(metrics.HIGHEST_REWARD)
        if metrics.SPREAD not in data or not all(map(metrics.is_finite, extremes)):
            return
        lowest, highest = data[metrics.LOWEST_REWARD], data[metrics.HIGHEST_REWARD]
        self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
        spread = data[metrics.SPREAD]
        only_strays = spread <= MOST_GROUPS_WITH_STRAYS and data.get(metrics.BETTERED, spread) == 0
        is_flat = only_strays if self._is_grouped else lowest == highest
        self._flat = [*self._flat, data] if is_flat else []
        self._has_learned |= spread > 0 or not is_flat

    def warning(self, step: int) -> DeadEnd | None:
        """What to tell the user, once in each run of flat steps."""
        return self._diagnosis() if len(self._flat) == STEPS_TO_WARN or len(self._flat) == step == 1 else None

    def failure(self, step: int) -> DeadEnd | None:
        """Why the run has to stop after this step, if it has to."""
        if self._patience is None:
            return None
        steps = len(self._flat)
        if step < self._total_steps:
            is_due = steps >= self._patience and steps * self._groups_a_step >= GROUPS_TO_STOP
        else:
            is_due = steps >= self._patience or steps == step >= SHORTEST_FAILED_RUN
        return found if is_due and (found := self._diagnosis()).kind else None

    def _diagnosis(self) -> DeadEnd:
        reward = fmean(map(metrics.training_reward, self._flat))
        one_answer = self._gives_one_answer_right_or_wrong()
        if not one_answer and self._may_have_reached(max(self._highest, self._full_marks), reward):
            cause = f"The model has solved these questions, with a reward of {reward:.3f}."
            return DeadEnd(None, cause, "To teach it more, give it harder ones.")
        if not self._has_learned and (self._lowest == self._highest or self._highest <= 0):
            return DeadEnd(
                NO_VALID_ANSWER,
                f"The model has never written a valid answer: none has scored above {self._highest:g}.",
                "Read its answers with `htsr-npu report`, and check that the prompt asks for the format that the "
                "reward looks for, and that data.max_response_length leaves room for it. If the model cannot write "
                f"that format, teach it with worked answers, and give the result as MODEL_PATH:\n  {self._warm_start}",
            )
        if not one_answer and self._may_have_reached(self._highest, reward):
            cause = f"Its answers now score about {self._highest:g}, and none has ever scored more."
            return DeadEnd(None, cause, "If that is not the reward of a right answer, the questions are too hard.")
        how = "it gives one answer to every question" if one_answer else "it keeps to one score for each question"
        return DeadEnd(
            COLLAPSED,
            f"The policy has collapsed: {how}, for a reward of {reward:.3f}.",
            "Start again in another RUN_DIR with a lower actor_rollout_ref.actor.optim.lr, or with "
            "actor_rollout_ref.actor.entropy_coeff=0.05 or a higher actor_rollout_ref.rollout.temperature. "
            "`htsr-npu merge --step best` gives the best checkpoint so far.",
        )

    def _gives_one_answer_right_or_wrong(self) -> bool:
        """Where nine answers in ten are `no`, always saying so scores well too."""
        alike = [data for data in self._flat if data.get(metrics.DISTINCT_ANSWERS) == 1]
        rewards = {data[name] for data in alike for name in (metrics.LOWEST_REWARD, metrics.HIGHEST_REWARD)}
        return 2 * len(alike) > len(self._flat) and len(rewards) > 1

    def _may_have_reached(self, top: float, reward: float) -> bool:
        """Allowing two standard errors, since a few hard questions may have come in a row."""
        floor = min(self._lowest, 0)
        share = min(max((reward - floor) / (top - floor), 0), 1) if top > floor else 0
        groups = max(len(self._flat) * self._groups_a_step, GROUPS_TO_STOP)
        return share + 2 * math.sqrt(share * (1 - share) / groups) >= SOLVED
