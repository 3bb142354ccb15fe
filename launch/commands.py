"""What the `ood-jax` command does."""

import dataclasses
import logging
import pathlib
from contextlib import nullcontext

import jax

from ood_jax import sweep
from ood_jax.analysis import Report, sweep_report, write_report
from ood_jax.errors import InputError, choose
from ood_jax.launch import check, cluster, predict, runtime
from ood_jax.launch.flags import FLAGS, parse, parse_devices, parse_shard
from ood_jax.launch.settings import configured, resolve
from ood_jax.studies import STUDIES, Study
from ood_jax.studies.shared import inspection
from ood_jax.sweep import program_cache
from ood_jax.sweep.workdir import Workdir


def execute(arguments: list[str], imported_after: float | None = None) -> None:
    """Runs a study, a report or a prediction. With the time, a study caches its traces."""
    # Before absl does so itself, with a module's name in front of every message.
    logging.basicConfig(format="%(message)s")
    fields = {f.name for study in STUDIES.values() for f in dataclasses.fields(study.config_type)}
    words, overrides = parse(arguments, fields)
    command = choose(
        words[0] if words else "",
        [*STUDIES, "check", "inspect", "report", "predict"],
        "study or command",
    )
    if FLAGS.launch and command != "report":
        raise InputError("--launch is for `ood-jax report`.")
    if FLAGS.devices is not None and not (FLAGS.dry_run and command in STUDIES):
        raise InputError(
            "--devices is for a study's --dry_run. Training uses every device that JAX finds; "
            "CUDA_VISIBLE_DEVICES hides GPUs from it."
        )
    for flag in ("reuse_stale", "tensorboard"):
        if FLAGS[flag].value and command not in STUDIES:
            raise InputError(f"--{flag} is for running a study, not for `ood-jax {command}`.")
    if command != "predict" and (given := [n for n in predict.CHOICES if FLAGS[n].present]):
        near = {"test_env": "test_envs", "seed": "seeds", "selection": "selection", "task": "task"}
        hint = f" Did you mean --config.{near[given[0]]}?" if given[0] in near else ""
        raise InputError(f"--{given[0]} is for `ood-jax predict`.{hint}")
    if command == "report":
        _report(words[1:], overrides)
    elif command == "predict":
        _predict(words[1:], overrides)
    elif command == "check":
        check.check(words[1:], overrides)
    elif command == "inspect":
        _inspect(words[1:], overrides, fields)
    elif len(words) > 1:
        raise InputError(f"Unexpected {words[1]!r}. Flags look like --config.algorithms=erm,iga.")
    else:
        shard = parse_shard(FLAGS.shard)
        if FLAGS.devices is not None:
            jax.config.update("jax_platforms", "cpu")  # Or the plugin would look for a real GPU.
            jax.config.update("jax_enable_compilation_cache", False)  # Only a real one can read it.
        runtime.configure()  # First, as a config file may start JAX.
        caching = program_cache.turned_on(imported_after) if imported_after else nullcontext()
        with caching, cluster.telling_others():
            _run(STUDIES[command], overrides, shard)


def _run(study: Study, overrides: dict[str, str], shard: tuple[int, int]) -> None:
    workdir = FLAGS.workdir or f"results/{study.name}-{pathlib.Path(FLAGS.config).stem.casefold()}"
    config = resolve(study, FLAGS.config, overrides)
    if FLAGS.dry_run:
        cards = FLAGS.devices
        devices = None if cards is None else sweep.described_devices(*parse_devices(cards))
        reuse_stale = FLAGS.reuse_stale
        print(study.dry_run(config, workdir, shard=shard, reuse_stale=reuse_stale, devices=devices))
        return
    report = study.run(
        config, workdir, shard=shard, reuse_stale=FLAGS.reuse_stale, tensorboard=FLAGS.tensorboard
    )
    if jax.process_index() == 0:
        _show(report, workdir, is_written=Workdir(workdir).describes(report.results))
    effort = report.results.effort
    if report.results.trials:
        print(
            f"Trained {effort.runs:,} runs here in {effort.train_seconds:.1f} s, after "
            f"{effort.compile_seconds:.1f} s of compiling."
        )
    if effort.retrained:
        print(f"Trained {effort.retrained:,} chosen runs again, for their models.")


def _inspect(words: list[str], overrides: dict[str, str], study_fields: set[str]) -> None:
    paths = [*words, *filter(None, [overrides.pop("data", None)])]
    if len(paths) != 1 or FLAGS.workdir or _has_study_flags():
        raise InputError("`ood-jax inspect` takes one table, and flags such as --config.label=y.")
    own = {field.name for field in dataclasses.fields(inspection.Config)}
    # So that a study's whole command line can be pasted.
    wanted = {name: v for name, v in overrides.items() if name in own or name not in study_fields}
    print(inspection.inspect(paths[0], configured(inspection.Config, wanted.items())))


def _report(words: list[str], overrides: dict[str, str]) -> None:
    folders = [*words, *([FLAGS.workdir] if FLAGS.workdir else [])]
    if len(folders) != 1 or overrides or _has_study_flags():
        raise InputError(
            "`ood-jax report` takes one workdir and nothing else. To change a setting, run the "
            "study again: it repeats no finished run."
        )
    results = sweep.load(folders[0], FLAGS.launch)
    study = STUDIES.get(str(results.about.get("study"))) if "config" in results.about else None
    report = study.report(results) if study else sweep_report(results)
    folder = f"{folders[0].rstrip('/')}/launches/{FLAGS.launch}" if FLAGS.launch else folders[0]
    write_report(report, folder)
    _show(report, folder)


def _predict(words: list[str], overrides: dict[str, str]) -> None:
    paths = [*([FLAGS.workdir] if FLAGS.workdir else []), *words]
    if len(paths) != 2 or overrides.keys() - predict.FIELDS or _has_study_flags():
        raise InputError(
            "`ood-jax predict` takes a domains, dro, shift or continual workdir and the new rows. "
            f"Of the config's fields it takes only {', '.join(predict.FIELDS)}."
        )
    predict.predict(paths[0], paths[1], overrides)


def _has_study_flags() -> bool:
    return bool(FLAGS["config"].present or FLAGS.dry_run)


def _show(report: Report, workdir: str, is_written: bool = True) -> None:
    print(report.to_markdown(tables=report.headlines))
    if not (is_written and (Workdir(workdir).path / "report.html").exists()):
        raise InputError(
            f"This report is not in {workdir}, which was removed or taken over by another launch. "
            "Run the command again to write it."
        )
    print(f"Tables and plots: {workdir.rstrip('/')}/report.html")
