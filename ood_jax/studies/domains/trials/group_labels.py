"""Where each method reads which environment or group a row is in."""

from typing import NamedTuple

from ood_jax.algorithms import Learner, Needs
from ood_jax.data import Dataset
from ood_jax.studies.domains.config import BLIND_RULES, LEAVE_ONE_OUT, OFFICIAL, Config
from ood_jax.studies.domains.config.baselines import CONSTANT, Baseline
from ood_jax.studies.domains.config.methods import Method
from ood_jax.studies.domains.data import has_own_groups
from ood_jax.studies.domains.trials.held_out import Test

_ORACLE = "oracle"


class GroupLabels(NamedTuple):
    """What decides it, besides the method.

    Attributes:
        compares_groups: Whether `select_by` is a metric that does.
        tuned_by: The rule of the sweep in `tuned_in`, if there is one.
    """

    config: Config
    dataset: Dataset
    tests: list[Test]
    compares_groups: bool
    tuned_by: str | None

    def of(self, method: Method | Baseline, learner: Learner | None = None) -> dict[str, str]:
        """By rule, the words for the tables."""
        needs, config = learner.needs if learner else Needs.NOTHING, self.config
        is_network = isinstance(method, Method)
        has_draws = config.draws > 1 and (isinstance(method, Method) or len(method.draws(2)) > 1)
        is_refitted = learner and learner.reporting.fits_validation
        is_refitted = is_refitted and Needs.POOLED_REFIT not in needs
        more = {
            "the groups as inputs": method.name != CONSTANT and self._groups_are_inputs(),
            "the target's inputs": needs & (Needs.UNLABELLED | Needs.TEST_SETS),
        }

        def words(rule: str) -> str:
            chooses = has_draws or (is_network and config.eval_every and rule != "last_step")
            rules = [rule] * bool(chooses) + ["worst_group"] * bool(is_refitted)
            rules += [self.tuned_by] if self.tuned_by and method.name != CONSTANT else []
            stages = {
                "training": isinstance(method, Method) and self._in_training(method, needs),
                "validation": any(map(self._in_validation, rules)),
                "test": rule == _ORACLE or Needs.TEST_SETS in needs,
            }
            seen = " and ".join(stage for stage, is_read in stages.items() if is_read) or "none"
            return seen + "".join(f"; also {what}" for what, is_read in more.items() if is_read)

        return {rule: words(rule) for rule in config.selection}

    def _in_training(self, method: Method, needs: Needs) -> bool:
        by_groups = method.setup.sampler == "group_balanced" or Needs.GROUP_SIZES in needs
        by_envs = method.setup.sampler != "pooled" or by_groups
        has_envs = any(len(test.trained) > 1 for test in self.tests)
        return (by_envs and has_envs) or (by_groups and has_own_groups(self.dataset))

    def _in_validation(self, rule: str) -> bool:
        if rule in (*BLIND_RULES, _ORACLE):
            return False
        by_groups = rule in ("worst_group", OFFICIAL) or self.compares_groups
        has_envs = rule == LEAVE_ONE_OUT or any(len(test.validated) > 1 for test in self.tests)
        return has_envs or (by_groups and has_own_groups(self.dataset))

    def _groups_are_inputs(self) -> bool:
        encoder, config = self.dataset.encoder, self.config
        named = {name.strip().casefold() for name in (*config.groups, *config.overlapping_groups)}
        features = encoder.features if encoder else ()
        return any(one.name.casefold() in named for one in features)
