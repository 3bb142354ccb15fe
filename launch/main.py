"""The `ood-jax` command."""

import dataclasses
import pathlib
import signal
import sys

import jax

from ood_jax import sweep
from ood_jax.analysis import Report, sweep_report, write_report
from ood_jax.analysis.text import to_csv
from ood_jax.errors import InputError, choose
from ood_jax.launch import runtime
from ood_jax.launch.flags import FLAGS, parse, parse_shard
from ood_jax.launch.settings import named_configs, resolve
from ood_jax.studies import STUDIES, Study, dro

__all__ = ["main"]

_USAGE = """\
Usage:
  ood-jax STUDY [--config=NAME|FILE.py] [--config.FIELD=VALUE ...] [--workdir=DIR] [--dry_run]
  ood-jax report DIR
  ood-jax predict DIR TABLE [--method=dro|erm] > predictions.csv    after the dro study

Lists are comma-separated. Running a command again resumes it."""


def main(arguments: list[str] | None = None) -> None:
    """Runs a command. A mistake in it exits with status 2 and one message."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if not arguments or {"-h", "--help", "--helpfull", "--helpshort"} & set(arguments):
            print(
                _help([s for s in STUDIES.values() if s.name in arguments] or [*STUDIES.values()])
            )
        else:
            _dispatch(arguments)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except sweep.Interrupted as stop:
        _stopped(f" with {stop.results.missing:,} runs to go", stop.signal_number)
    except KeyboardInterrupt:
        _stopped("", signal.SIGINT)


def _stopped(detail: str, signal_number: int) -> None:
    print(f"Stopped{detail}. The same command resumes.", file=sys.stderr)
    sys.exit(128 + signal_number)


def _dispatch(arguments: list[str]) -> None:
    fields = {f.name for study in STUDIES.values() for f in dataclasses.fields(study.config_type)}
    words, overrides = parse(arguments, fields)
    command = choose(words[0] if words else "", [*STUDIES, "report", "predict"], "study or command")
    if command == "report":
        _report(words[1:], overrides)
    elif command == "predict":
        _predict(words[1:], overrides)
    elif FLAGS["method"].present:
        raise InputError("--method is for `ood-jax predict`.")
    elif len(words) > 1:
        raise InputError(f"Unexpected {words[1]!r}. Flags look like --config.algorithms=erm,iga.")
    else:
        _run(STUDIES[command], overrides)


def _run(study: Study, overrides: dict[str, str]) -> None:
    shard = parse_shard(FLAGS.shard)
    workdir = FLAGS.workdir or f"results/{study.name}-{pathlib.Path(FLAGS.config).stem.casefold()}"
    runtime.configure()  # First, as a config file may start JAX.
    config = resolve(study, FLAGS.config, overrides)
    if FLAGS.dry_run:
        print(study.dry_run(config, workdir, shard=shard))
        return
    report = study.run(config, workdir, shard=shard)
    if jax.process_index() == 0:
        _show(report, workdir)
    effort = report.results.effort
    if report.results.trials:
        print(
            f"Trained {effort.runs:,} runs here in {effort.train_seconds:.1f} s, after "
            f"{effort.compile_seconds:.1f} s of compiling."
        )


def _report(words: list[str], overrides: dict[str, str]) -> None:
    folders = [*words, *([FLAGS.workdir] if FLAGS.workdir else [])]
    if len(folders) != 1 or overrides or FLAGS["config"].present or FLAGS.dry_run:
        raise InputError(
            "`ood-jax report` takes one workdir and nothing else. To change a setting, run the "
            "study again: it repeats no finished run."
        )
    results = sweep.load(folders[0])
    study = STUDIES.get(str(results.about.get("study"))) if "config" in results.about else None
    report = study.report(results) if study else sweep_report(results)
    write_report(report, folders[0])
    _show(report, folders[0])


def _predict(words: list[str], overrides: dict[str, str]) -> None:
    paths = [*([FLAGS.workdir] if FLAGS.workdir else []), *words]
    if len(paths) != 2 or overrides.keys() - {"model"} or FLAGS["config"].present or FLAGS.dry_run:
        raise InputError(
            "`ood-jax predict` takes a dro workdir and a table, and for your own model "
            "--config.model=FILE.py:NAME."
        )
    model = dro.load_model(paths[0], overrides.get("model"))
    print(to_csv(model.predict(paths[1], FLAGS.method)), end="")


def _show(report: Report, workdir: str) -> None:
    print(report.to_markdown(tables=report.headlines))
    print(f"Tables and plots: {workdir.rstrip('/')}/report.html")


def _help(studies: list[Study]) -> str:
    def entries(descriptions: dict[str, str | None]) -> str:
        return "\n".join(f"  {name:<30}{text}" for name, text in descriptions.items())

    parts = [_USAGE, "Flags:\n" + entries({f"--{name}": FLAGS[name].help for name in FLAGS})]
    for study in studies:
        configs = {name: module.__doc__ for name, module in named_configs(study).items()}
        fields = {
            f"--config.{f.name}": f.metadata["help"] for f in dataclasses.fields(study.config_type)
        }
        parts.append(f"Study {study.name}: {study.description}")
        parts += ["Configs:\n" + entries(configs), "Fields:\n" + entries(fields)]
    return "\n\n".join(parts)
