"""Estimates the time and memory of four sweeps on eight H100s, by compiling for them.

Needs the `h100` extra, but no GPU and no download. Nothing is trained or timed. A dry run reads no
values, so PACS and DomainNet are listings of empty files, and ResNet-50's weights are zeros.
"""

import argparse
import collections
import dataclasses
import itertools
import pathlib
import tempfile
import time
from unittest import mock

import jax
import numpy as np

from ood_jax.launch.settings import resolve
from ood_jax.nets import ResNet
from ood_jax.pretrained import Backbone
from ood_jax.studies import domains, linear
from ood_jax.studies.shared.config import SweepConfig
from ood_jax.studies.shared.study import Study
from ood_jax.sweep import described_devices, driver, hlo
from ood_jax.sweep.cards import CARDS
from ood_jax.sweep.costs import cost
from ood_jax.sweep.estimates import kind_of, steps_in_turn
from ood_jax.sweep.experiment import STEPS_SCOPE
from ood_jax.sweep.stages.compile import Compiled, _Compiler
from ood_jax.sweep.stages.size import format_bytes

DEVICES = 8
# Each listing's domains, its classes, and its files in each class of a domain.
LISTINGS = {"pacs": (4, 7, 357), "domainnet": (6, 345, 290)}
# ResNet-50 makes 4.09 billion multiply-adds for an image of 224 pixels, by torchvision's count.
FORWARD_FLOPS = 2 * 4.09e9


def listing(root: pathlib.Path, n_domains: int, n_classes: int, files: int) -> pathlib.Path:
    """Makes root/DOMAIN/CLASS/N.jpg, unless an earlier call has."""
    for domain, label in itertools.product(range(n_domains), range(n_classes)):
        (folder := root / f"domain{domain}" / f"class{label}").mkdir(parents=True, exist_ok=True)
        if not (folder / f"{files - 1}.jpg").exists():
            for number in range(files):
                (folder / f"{number}.jpg").touch()
    return root


def blank_resnet() -> Backbone:
    """Its weights are arguments of the programs, so their values change nothing that compiles."""
    network = ResNet.of(50)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    return Backbone(network, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))


def known_flops(config: domains.Config, n_domains: int, n_classes: int, files: int) -> float:
    """What ERM's runs cost each card by that count, with three passes' worth in a step."""
    each, trained = n_classes * files, n_domains - 1
    scored = each + trained * (config.validation_fraction * each + 1000)
    evaluations = -(-config.steps // config.eval_every)
    images = 3 * config.steps * trained * config.batch_size + evaluations * scored
    return n_domains * config.draws * config.seeds * images * FORWARD_FLOPS / DEVICES


def dry_run(study: Study, config: SweepConfig) -> None:
    """Prints the study's own forecast, how often planning compiled, and what a step costs."""
    began = time.process_time()
    with (
        mock.patch.object(driver, "forecast", wraps=driver.forecast) as forecast,
        mock.patch.object(_Compiler, "start", autospec=True, side_effect=_Compiler.start) as start,
    ):
        print(study.dry_run(config, devices=described_devices("h100", DEVICES)))
    rounds = collections.Counter(p for call in start.call_args_list for p in call.args[1].widths)
    print(f"Programs: {len(rounds)}; the most rounds of compiling for one: {max(rounds.values())}")
    print(f"The dry run took {time.process_time() - began:.0f} CPU seconds, without ptxas.\n")
    print_steps(forecast.call_args.args[0])


def print_steps(compiled: Compiled) -> None:
    """One step of each program, for the runs that share it on one card."""
    print("| Program | Runs | Kernels | Bytes moved | Operations in products | At full rates |")
    print("|---|---|---|---|---|---|")
    for job in compiled.jobs:
        for program, executable in job.programs.items():
            runs = job.layout.rows_per_device * job.layout.widths[program]
            row = next(block[0] for block in job.layout.blocks if (program, 0) in block[0])
            labels = row[program, 0][0].trial.labels
            name = " ".join(str(labels[key]) for key in ("problem", "algorithm") if key in labels)
            for one in hlo.parse(executable.result().as_text()).walk():
                if one.opcode == "while" and kind_of(one) == STEPS_SCOPE:
                    step = cost(one.called[1], CARDS["h100"]) * (1 / steps_in_turn(one))
                    print(
                        f"| {name} | {1 if program.takes_turns else runs} | {step.kernels:,.0f} | "
                        f"{format_bytes(step.bytes)} | {step.flops:.2g} | "
                        f"{step.seconds * 1e6:,.2f} µs |"
                    )


def main() -> None:
    names = ["linear", "mlp", *LISTINGS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--algorithms", default="erm", help="of all but linear; each ResNet compiles for minutes"
    )
    parser.add_argument("--listings", help="a folder to keep the listings in")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)

    fields = {"algorithms": options.algorithms}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            print(f"\n{name}", flush=True)
            if name == "linear":
                dry_run(linear.STUDY, resolve(linear.STUDY, "thesis", {}))
            elif name == "mlp":
                dry_run(domains.STUDY, resolve(domains.STUDY, "domainbed", fields))
            else:
                data = listing(pathlib.Path(options.listings or scratch, name), *LISTINGS[name])
                config = resolve(domains.STUDY, "fine_tune", fields | {"data": str(data)})
                dry_run(domains.STUDY, dataclasses.replace(config, backbone=blank_resnet()))
                known = known_flops(config, *LISTINGS[name])
                print(f"\nBy ResNet-50's known count, ERM has {known:.2g} operations a device.")


if __name__ == "__main__":
    main()
