"""The runs that a config's selection rules need."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from ood_jax.algorithms import Learner
from ood_jax.data import AugmentingSampler, Dataset, Sampler, Splitter
from ood_jax.data.floor import floor_of, refuse_small
from ood_jax.data.splits import TEST, TRAIN, VALIDATION, SmallGroupsSplitter
from ood_jax.errors import InputError, choose
from ood_jax.studies.domains import schedules
from ood_jax.studies.domains.config import Config
from ood_jax.studies.domains.idle import why_idle
from ood_jax.studies.domains.inputs import Inputs
from ood_jax.studies.domains.methods import Method
from ood_jax.studies.domains.selection import LEAVE_ONE_OUT, OFFICIAL, HeldOut, Test, also_held_out
from ood_jax.studies.domains.small import small_groups
from ood_jax.studies.shared.inspection import overview
from ood_jax.studies.shared.sources import source_name
from ood_jax.studies.shared.study import Plan
from ood_jax.sweep import SharedData, Trial
from ood_jax.sweep.trials import require_run_count

MAX_ENVS = 256
# Every evaluation records each group of each environment.
MAX_CELLS = 4096


def plan(config: Config) -> Plan:
    """Every draw of every method that applies, on each set of held-out environments."""
    config = dataclasses.replace(config)  # A copy that has read nothing yet.
    made = _Plan(config)
    return Plan(made.trials, made.about)


class _Plan:
    def __init__(self, config: Config) -> None:
        self.config, self.dataset = config, config.dataset
        self.notes = list(self.dataset.notes)
        if config.recipe in ("colored_irm", "greyscale_irm"):
            self.notes.append(
                "The IRM recipe's published settings, which the colored_mnist and greyscale_mnist "
                "configs use, were tuned on test accuracy."
            )
        self.trials: list[Trial] = []
        self._schedules: dict[str, dict[str, list[float]]] = {}
        self._tests = tests = _tests(config, self.dataset)
        group, group_names = self._groups()
        floor, shape = floor_of(self.dataset, config.min_rows), (-1, len(group_names))
        cells, envs = self.dataset.env * len(group_names) + group, self.dataset.env_names
        sizes = np.bincount(cells, minlength=len(envs) * len(group_names)).reshape(shape)
        self._is_small = small_groups(sizes, floor)
        if floor < config.min_rows and small_groups(sizes, config.min_rows).any():
            self.notes.append("min_rows does not apply to a benchmark, so all of its groups count.")
        self._splitter = functools.cache(self._make_splitter)
        with config.floored.explaining():
            for test in tests:
                self._require_rows(test)
        extra = {test: self._left_out_too(test) for test in tests}
        runs = len({*tests, *itertools.chain.from_iterable(extra.values())})
        require_run_count(runs * len(config.methods) * config.draws, config.seeds)
        self._inputs = inputs = Inputs(config, group, len(group_names))
        self._source = functools.cache(self._make_source)
        self._model = functools.cache(inputs.model)
        for method in config.methods:
            self._add(method, extra)
        if not self.trials:
            with config.floored.explaining():
                raise InputError(f"Nothing to run. {self.notes[-1].removeprefix('n/a: ')}")
        self.notes += inputs.notes
        official = self.dataset.official if tests == [()] else None
        self.about = {
            "name": " ".join(filter(None, [source_name(config.data, self.dataset), config.recipe])),
            "official": official and official.metric,
            "environments": self.dataset.env_names,
            "groups": group_names,
            "is_regression": self.dataset.class_names is None,
            "rows": len(self.dataset.x),
            "min_rows": floor,
            "small_environments": config.floored.small,
            "group_rows": sizes.tolist(),
            "samplers": {method.name: method.shared["sampler"] for method in config.methods},
            "schedules": self._schedules,
            "tests": [self._describe_test(test) for test in tests],
            "notes": list(dict.fromkeys(self.notes)),
            "overview": overview(self.dataset),
        }

    def _groups(self) -> tuple[np.ndarray, tuple[str, ...]]:
        dataset, n_envs = self.dataset, len(self.dataset.env_names)
        if dataset.group is not None:
            if n_envs * len(dataset.group_names) > MAX_CELLS:
                raise InputError(
                    f"{n_envs} environments of {len(dataset.group_names):,} groups are over the "
                    f"limit of {MAX_CELLS:,} in all. Use fewer groups."
                )
            return dataset.group, dataset.group_names
        if dataset.class_names and n_envs * len(dataset.class_names) <= MAX_CELLS:
            return dataset.y, dataset.class_names
        if dataset.class_names:
            self.notes.append("The classes are too many to be groups, so each environment is one.")
        return np.zeros_like(dataset.env), ("all rows",)

    def _make_splitter(self, held_out: HeldOut) -> Splitter:
        fraction = self.config.validation_fraction
        # A run that only selects must not score the marked rows that the table reports.
        hides_test = self._tests == [()] and held_out != ()
        return Splitter.of(self.dataset, held_out, fraction, hides_test)

    def _make_source(self, held_out: HeldOut, marks_small: bool) -> SharedData:
        splitter = self._splitter(held_out)
        marked = SmallGroupsSplitter(splitter, self._is_small)
        return self._inputs.source(marked if marks_small else splitter)

    def _names(self, envs: HeldOut) -> str:
        return ", ".join(self.dataset.env_names[env] for env in envs)

    def _require_rows(self, test: HeldOut) -> None:
        splitter, config = self._splitter(test), self.config
        without = f" without {self._names(test)}" if test else ""
        if not len(splitter.train_envs):
            raise InputError(f"No row is left to train on{without}.")
        if untested := [env for env in test if not splitter.sizes(self.dataset)[TEST, env]]:
            raise InputError(
                f"{self._names(tuple(untested))} has validation rows only, and no test."
            )
        if OFFICIAL in config.selection and not self.dataset.official:
            raise InputError(f"The {OFFICIAL} rule is for a WILDS set, which has its own metric.")
        rules = {"training_domain", "worst_group", OFFICIAL, *["last_step"] * (config.draws > 1)}
        if not len(splitter.validation_envs) and (needy := rules & set(config.selection)):
            raise InputError(
                f"The {min(needy)} rule needs validation rows, and there are none{without}. Raise "
                "validation_fraction, or use last_step with one draw."
            )
        if LEAVE_ONE_OUT in config.selection and len(splitter.train_envs) < 2:
            raise InputError(
                f"The {LEAVE_ONE_OUT} rule needs two training environments, and there is one"
                f"{without}."
            )

    def _left_out_too(self, test: HeldOut) -> list[HeldOut]:
        envs = self._splitter(test).train_envs.tolist() * (LEAVE_ONE_OUT in self.config.selection)
        return [also_held_out(test, env) for env in envs]

    def _describe_test(self, test: HeldOut) -> dict[str, Any]:
        sizes = self._splitter(test).sizes(self.dataset)
        trained, tested = (np.flatnonzero(sizes[part]).tolist() for part in (TRAIN, TEST))
        validated = self._splitter(test).validation_envs.tolist()
        if untrained := tuple(env for env in validated if env not in trained):
            self.notes.append(
                f"The validation rows of {self._names(untrained)} select too, though none of its "
                "rows train."
            )
        if unseen := tuple(
            e for e in tested if sizes[VALIDATION, e] and e not in (*validated, *test)
        ):
            self.notes.append(
                f"The validation rows of {self._names(unseen)} select nothing, as it is tested and "
                "never trained on."
            )
        groups = self.dataset.official.groups if self.dataset.official else ()
        return Test(test, trained, tested, validated, groups)._asdict()

    @functools.cached_property
    def _loss(self) -> tuple[str, int]:
        """The loss, and the outputs that it needs."""
        classes = len(self.dataset.class_names or ())
        suitable = {"softmax": classes, **({"logistic": 1} if classes == 2 else {})}
        suitable = suitable if classes else {"squared": 1}
        loss = self.config.loss or next(iter(suitable))
        if loss not in suitable:
            raise InputError(f"The {loss} loss does not suit {self.dataset}.")
        return loss, suitable[loss]

    def _add(self, method: Method, extra: dict[HeldOut, list[HeldOut]]) -> None:
        config = self.config
        options = {name: method.shared[name] for name in ("hidden", "dropout", "batch_norm")}
        model = self._model(self._loss[1], **options)
        learners = method.draws(
            model, self._loss[0], config.draws, config.steps, config.fine_tune, config.allow_warm_up
        )
        needed: dict[HeldOut, None] = {}
        for test, others in extra.items():
            if reason := self._inapplicable(method, learners[0], test, is_reported=True):
                self.notes.append(f"n/a: {method.name} does not apply, as {reason}.")
                continue
            reasons = [self._inapplicable(method, learners[0], other) for other in others]
            if reason := next(filter(None, reasons), None):
                self.notes.append(f"n/a: {method.name} cannot use {LEAVE_ONE_OUT}, as {reason}.")
                others = []
            if not reason or len(config.selection) > 1:
                needed |= dict.fromkeys([test, *others])
        if needed and (names := schedules.fields(learners[0])):
            self._schedules[method.name] = {n: [getattr(one, n) for one in learners] for n in names}
        for held_out in needed:
            sampler = self._sampler(method, held_out)
            self._remark(method, learners[0], held_out)
            # Other runs do not depend on min_rows, and so are kept when it changes.
            balances = sampler.kind == "group_balanced" or learners[0].fits_validation
            source = self._source(held_out, balances and bool(self._is_small.any()))
            for draw, learner in enumerate(learners):
                labels = {
                    "algorithm": method.name,
                    "held_out": held_out,
                    "draw": draw,
                    "sampler": sampler.kind,
                    "warm_up": learner.warm_up,
                    "on_after": schedules.on_after(learner),
                    "hyperparameters": method.hyperparameters(learner),
                }
                run = self._inputs.experiment(learner, sampler)
                self.trials.append(Trial(run, source, labels))

    def _n_envs(self, method: Method, held_out: HeldOut) -> int:
        return (
            1 if method.shared["sampler"] == "pooled" else len(self._splitter(held_out).train_envs)
        )

    def _inapplicable(
        self, method: Method, learner: Learner, held_out: HeldOut, is_reported: bool = False
    ) -> str | None:
        splitter = self._splitter(held_out)
        sizes = splitter.sizes(self.dataset)[VALIDATION, splitter.validation_envs]
        if learner.fits_validation and not (sizes > 1).any():
            return "it trains on half of the validation rows, and no environment has two"
        n_envs, is_pooled = self._n_envs(method, held_out), method.shared["sampler"] == "pooled"
        reason = learner.inapplicable(n_envs)
        if is_reported and not reason:
            is_linear = str(self.config.model).casefold() == "linear" and not self.config.fine_tune
            has_one_row = method.shared["batch_size"] == 1 and n_envs == len(splitter.train_envs)
            reason = why_idle(learner, n_envs, is_linear, has_one_row)
        is_merged = reason and is_pooled and "environments" in reason
        return f"{reason} (the pooled sampler makes one)" if is_merged else reason

    def _remark(self, method: Method, learner: Learner, held_out: HeldOut) -> None:
        if learner.compares_environments and self._n_envs(method, held_out) == 1:
            self.notes.append(
                f"The runs from which {LEAVE_ONE_OUT} selects have one training environment, in "
                f"which {method.name} has nothing to compare. Its reported runs have two."
            )
        if learner.compares_environments and method.shared["batch_size"] == 1:
            self.notes.append("With a batch_size of 1, any term that needs two rows is zero.")
        if learner.fits_validation:
            self.notes.append(
                f"{method.name} trains on validation data: its head is fitted on half of those "
                "rows at most, and the others select."
            )

    def _sampler(self, method: Method, held_out: HeldOut) -> Sampler:
        kind, rows = method.shared["sampler"], method.shared["batch_size"]
        make = AugmentingSampler if self.config.augments else Sampler
        if rows:
            return make(kind, rows)
        splitter = self._splitter(held_out)
        sizes = splitter.sizes(self.dataset)[TRAIN, splitter.train_envs]
        sizes = sizes.sum(keepdims=True) if kind == "pooled" else sizes
        return make(kind, int(sizes.max()), whole=True, padded=bool(sizes.min() < sizes.max()))


def _tests(config: Config, dataset: Dataset) -> list[HeldOut]:
    """The environments that each reported run holds out. None means the data's own test rows."""
    names = dataset.env_names
    if len(names) > MAX_ENVS:
        raise InputError(f"The data has {len(names):,} environments, and the limit is {MAX_ENVS}.")
    if any(name.casefold() == "all" for name in names):
        raise InputError("No environment may be named 'all', which is the mean's name. Rename it.")
    small = config.floored.small
    chosen = [choose(env, [*names, *small, "all"], "test environment") for env in config.test_envs]
    refuse_small(chosen, small, config.min_rows)
    if not chosen and dataset.split is not None and (dataset.split == TEST).any():
        return [()]
    if len(names) < 2:
        with config.floored.explaining():
            raise InputError(
                f"The data has one environment ({names[0]}), so none can be held out. Name the "
                "environments with env, or mark test rows with split and leave test_envs unset."
            )
    if not chosen or "all" in chosen:
        return [(env,) for env in range(len(names))]
    envs = sorted({names.index(name) for name in chosen})
    return [(env,) for env in envs] if config.in_turn else [tuple(envs)]
