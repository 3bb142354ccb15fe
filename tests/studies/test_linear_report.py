"""The linear study's files, from made-up records."""

from ood_jax.studies import linear
from ood_jax.sweep import Record, Results
from ood_jax.sweep.records import PlannedTrial


def test_a_method_that_does_not_apply_is_in_the_tables_and_not_among_the_ranked():
    config = linear.Config(problems="example1", algorithms=("erm", "isr_mean"), seeds=1, draws=1)
    (trial,) = linear.STUDY.trials(config)
    errors = {"test_error": [[1, 2, 3]], "validation_error": [[1, 1, 1]], "spurious_share": [0.5]}
    record = Record("a-0", 0, "ok", [config.steps], errors, {}, {}, "cpu")
    planned = [PlannedTrial("a", dict(trial.labels))]
    report = linear.STUDY.report(Results(planned, [0], {"a-0": record}, linear.STUDY.about(config)))
    assert report.tables[0].cells.to_numpy().tolist() == [["erm", "2.000"], ["isr_mean", "n/a"]]
    assert report.data["seeds"][["algorithm", "value"]].to_numpy().tolist() == [["erm", 2.0]]
