"""Random walks whose best positions are kept. As a script: WORKDIR, and then how to launch."""

import os
import signal
import sys

import jax
import jax.numpy as jnp
import numpy as np

from ood_jax.sweep import Contest, Experiment, Observer, Trial, Unrecorded, repeat, sweep


class Walk(Experiment):
    """It diverges at its last step if its `start` is over 50."""

    draw: int = 0
    start: float = 0.0

    def init(self, key, data):
        return jnp.full(2, self.start, jnp.float32), jnp.int32(0)

    def advance(self, key, state, data, start, stop):
        def step(key, old):
            return old[0] + jax.random.normal(jax.random.fold_in(key, self.draw), (2,)), old[1] + 1

        return repeat(step, key, state, start, stop)

    def evaluate(self, key, state, data):
        fails = (self.start > 50) & (state[1] == self.steps)
        return {"w": jnp.where(fails, jnp.nan, state[0]), "walk": Unrecorded({"w": state[0]})}


def positive(values):
    second = values["walk/w"][1]
    return {"positive": second if second > 0 else np.nan}


OBSERVER = Observer("1", positive)
CONTESTS = (
    Contest("first", lambda metrics: metrics["w"][:, 0]),
    Contest("late", lambda metrics: metrics["positive"], after=2),
)


def walks(draws=4, contests=CONTESTS, observer=OBSERVER, every=1, **fields):
    experiments = (Walk(draw, **fields, steps=6, eval_every=every) for draw in range(draws))
    return [Trial(one, None, {"draw": one.draw}, observer, contests) for one in experiments]


def judged_walks(starts=(0.0, 0.0, 0.0), judge_starts=(0.0, 0.0, 0.0)):
    """Each draw is scored by the sum of two other walks, which come later and have other data."""
    trials, others = [], []
    for draw, (start, judge_start) in enumerate(zip(starts, judge_starts, strict=True)):
        numbers = 10 + draw, 20 + draw
        judges = [Walk(number, judge_start, steps=6, eval_every=1) for number in numbers]
        others += [Trial(one, np.zeros(1), {"draw": one.draw}) for one in judges]
        contest = Contest("judged", summed, after=1, judges=[{"draw": n} for n in numbers])
        walk = Walk(draw, start, steps=6, eval_every=1)
        trials.append(Trial(walk, None, {"draw": draw}, OBSERVER, [contest]))
    return trials + others


def summed(metrics):
    return metrics["w"][:, :, 0].sum(axis=0)


if __name__ == "__main__":
    workdir, mode, *words = sys.argv[1:]
    if mode == "host":
        jax.distributed.initialize(
            words[0],
            2,
            int(words[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=words[0],
        )

    def die(evaluation):
        if mode == "killed" and (evaluation.seed, evaluation.labels["draw"], evaluation.step) == (
            1,
            2,
            5,
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    trials = judged_walks() if words == ["judged"] else walks()
    options = {"checkpoint_seconds": 0, "chunk_size": 2} if mode == "killed" else {}
    print(sweep(trials, 3, workdir=workdir, on_evaluation=die, **options).effort)
