"""When a method is fully on, and draws in which it comes on before the run ends."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ood_jax import algorithms as alg
from ood_jax.studies.shared.learners import late_fields, schedule_of

# The length of run that the learners' default schedules suit.
_USUAL_STEPS = 5000
_REDRAWS = 1000
# Between the indices of a draw's replacements, so that none of them is another draw.
_STRIDE = 2**32
# The options under which a built-in method never reads a field of its schedule.
_UNREAD = {
    "anneal_step": (alg.IRMv1, "form", "scale_offset"),
    "ib_step": (alg.IBERM, "on", "outputs"),
}
_BUILT_IN: tuple[Any, ...] = (alg.Annealed, alg.Fishr, alg.IBERM, alg.EQRM, alg.JTT)


def scaled(step: int, steps: int, is_default: bool) -> int:
    """A step of a schedule, for a run of that length."""
    result = math.floor(step * steps / _USUAL_STEPS)
    # A strong penalty stops a model that has not learnt yet, so a default keeps up to half the run.
    return max(result, min(step, steps // 2)) if is_default else result


def unread(learner: alg.Learner) -> list[str]:
    """The fields of the schedule that delay nothing under this learner's options."""
    return [
        name
        for name, (kind, option, value) in _UNREAD.items()
        if isinstance(learner, kind) and getattr(learner, option) == value
    ]


def on_after(learner: alg.Learner) -> int:
    """How many updates come before the first one in which the whole method acts.

    Updates count from 0, and a field with the value a acts on those from a on. So checkpoint s,
    whose last update is s - 1, has the method on if s is above this number.
    """
    delays = [getattr(learner, name) for name in schedule_of(learner)]
    return math.ceil(max(0, learner.warm_up, *delays))


def timely_draw(
    draw: Callable[[int], alg.Learner], index: int, steps: int, may_be_late: Collection[str] = ()
) -> alg.Learner:
    """`draw(index)`, in which each late field is drawn again until it acts within the run.

    The other fields stay, so that methods are still compared at the same learning rates. No draw
    depends on another. The result is still late if its range has nothing earlier to give.
    """
    learner = draw(index)
    for attempt in range(1, _REDRAWS if index else 0):
        names = [name for name in late_fields(learner, steps) if name not in may_be_late]
        if not names and learner.warm_up <= steps - 1:
            break
        other = draw(index + attempt * _STRIDE)
        # A `warm_up` that no late field explains may rest on any of the others.
        learner = learner.replace(**{n: getattr(other, n) for n in names}) if names else other
    return learner


def labelled_on_after(labels: Mapping[str, Any]) -> int:
    """A trial's `on_after`. Labels without it still hold the built-in methods' schedules."""
    if "on_after" in labels:
        return labels["on_after"]
    values = dict(labels.get("hyperparameters", {}))
    for name, (_, option, value) in _UNREAD.items():
        if values.get(option) == value:
            values.pop(name, None)
    delays = [values.get(name, 0) for kind in _BUILT_IN for name in kind.schedule]
    return math.ceil(max(labels["warm_up"], *delays))
