"""The chunks that the engine compiles for a study on described H100s, and what is in them."""

import dataclasses
import functools
import re
from unittest import mock

from ood_jax.launch.settings import resolve
from ood_jax.studies import STUDIES
from ood_jax.sweep import described_devices, driver, hlo
from ood_jax.sweep.cards import CARDS
from ood_jax.sweep.costs import cost, product_flops
from ood_jax.sweep.estimates import kind_of, steps_in_turn
from ood_jax.sweep.experiment import STEPS_SCOPE

COLLECTIVES = ("all-", "collective-", "ragged-all-", "reduce-scatter")
# A kernel that is none of these could call Python, or wait for the host.
LIBRARIES = (
    "__cublas$",
    "__cudnn$",
    "__cub$",
    "__triangular",
    "cusolver_",
    "cu_",
    "AllocateBuffer",
)


@dataclasses.dataclass
class DryRun:
    text: str
    jobs: list

    @functools.cached_property
    def instructions(self):
        """Those of every executable, the data's generators too."""
        executables = {one for job in self.jobs for one in job.executables}
        return [part for one in executables for part in read(one).walk()]

    @property
    def products(self):
        return [one for one in self.instructions if product_flops(one)]

    @property
    def collectives(self):
        return [one for one in self.instructions if one.opcode.startswith(COLLECTIVES)]

    @property
    def host_traffic(self):
        """Transfers, callbacks, and arrays that lie in the host's memory."""
        return [one for one in self.instructions if touches_host(one)]

    @property
    def steps_loop(self):
        """The outermost loop over steps, of a study that has one program."""
        ((executable,),) = (job.programs.values() for job in self.jobs)
        loops = (one for one in read(executable).walk() if one.opcode == "while")
        return next(one for one in loops if kind_of(one) == STEPS_SCOPE)

    @property
    def step(self):
        """The cost of one of its steps."""
        loop = self.steps_loop
        return cost(loop.called[1], CARDS["h100"]) * (1 / steps_in_turn(loop))

    @property
    def memory(self):
        return max(job.bytes_needed for job in self.jobs)


def dry_run(name, count, config="smoke", **overrides):
    """A study's own dry run on this many H100s, with the jobs that it compiled."""
    study, overrides = STUDIES[name], {field: str(value) for field, value in overrides.items()}
    with mock.patch.object(driver, "forecast", wraps=driver.forecast) as forecast:
        text = study.dry_run(
            resolve(study, config, overrides), devices=described_devices("h100", count)
        )
    return DryRun(text, forecast.call_args.args[0].jobs)


@functools.cache
def read(executable):
    return hlo.parse(executable.result().as_text())


def touches_host(one):
    if one.opcode in ("infeed", "outfeed", "send", "recv", "copy-start"):
        return True
    is_unknown = bool(one.target) and not one.target.startswith(LIBRARIES)
    return is_unknown or 'execution_thread="host"' in one.attributes


def is_float32(product):
    """Whether both factors are float32, and are not rounded to TF32."""
    precision = product.find(r'operand_precision"?[=:][{\[](.*?)[}\]]').casefold()
    types = {operand.shapes[0].dtype for operand in product.operands[:2]}
    return types == {"f32"} and re.findall(r"\w+", precision)[:2] == ["highest", "highest"]
