from ood_jax.analysis.draws import best_draws
from ood_jax.sweep import Record, Results
from ood_jax.sweep.identity import run_id
from ood_jax.sweep.records import PlannedTrial


def test_a_draw_cannot_win_by_diverging_and_an_unfinished_setting_keeps_its_first():
    # By trial and seed. None diverged, and a seed that is left out is missing.
    accuracies = {"a0": [0.5, 0.6], "a1": [0.9, None], "a2": [0.7, 0.6], "b0": [None], "b1": []}
    trials = [PlannedTrial(name, {"model": name[0], "draw": int(name[1])}) for name in accuracies]
    runs = [
        Record(run_id(name, seed), seed, status, [1], {"accuracy": [value]}, {}, {}, "cpu")
        for name, values in accuracies.items()
        for seed, value in enumerate(values)
        for status in ["diverged" if value is None else "ok"]
    ]
    results = Results(trials, [0, 1], {run.run_id: run for run in runs}, {})

    best = best_draws(results, lambda labels: labels["model"], "accuracy")
    assert best["a"] == ({"model": "a", "draw": 2}, runs[4:6], 0)
    assert best["b"] == ({"model": "b", "draw": 0}, [None, None], 1)
