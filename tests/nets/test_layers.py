import flax.linen as nn
import jax
import numpy as np
import pytest
from compiling import quick_jit

from ood_jax.nets.layers import batch_norm


class Normed(nn.Module):
    is_ours: bool

    @nn.compact
    def __call__(self, x):
        return batch_norm(x, True) if self.is_ours else nn.BatchNorm(False, momentum=0.9)(x)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [5, 3])
def test_a_maps_batch_norm_is_flaxs_with_its_statistics_and_gradients(rows):
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(1, 2, (2, 5, 3, 2, 4)).astype("f")
    first = [Normed(is_ours).init(jax.random.key(0), x) for is_ours in (True, False)]
    jax.tree.map(np.testing.assert_array_equal, *first)
    variables = jax.tree.map(lambda one: rng.uniform(0.5, 2, one.shape).astype("f"), first[0])
    mask = np.broadcast_to(np.arange(5)[:, None, None, None] < rows, x.shape) if rows < 5 else None

    def masking(call, args, kwargs, context):
        is_norm = isinstance(context.module, nn.BatchNorm) and context.method_name == "__call__"
        return call(*args, **kwargs, **({"mask": mask} if is_norm else {}))

    def with_gradients(is_ours):
        def apply(params, x):
            with nn.intercept_methods(masking):
                return Normed(is_ours).apply(
                    variables | {"params": params}, x, mutable="batch_stats"
                )

        y, backward, statistics = jax.vjp(apply, variables["params"], x, has_aux=True)
        return y, statistics, backward(slopes)

    both = quick_jit(lambda: (with_gradients(True), with_gradients(False)))()
    jax.tree.map(lambda *two: np.testing.assert_allclose(*two, rtol=1e-4, atol=1e-5), *both)
