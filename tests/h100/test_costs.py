"""The count of operations and bytes against closed forms, and the tier's own checks."""

import chunks
import jax
import jax.numpy as jnp
import pytest
from jax import lax

from ood_jax.sweep import described_devices, hlo
from ood_jax.sweep.cards import CARDS
from ood_jax.sweep.costs import cost, product_flops

pytestmark = pytest.mark.h100

H100 = CARDS["h100"]


def array(*shape, dtype="float32"):
    on_card = jax.sharding.SingleDeviceSharding(described_devices("h100")[0])
    return jax.ShapeDtypeStruct(shape, dtype, sharding=on_card)


def compiled(function, *arguments, **options):
    return hlo.parse(jax.jit(function).lower(*arguments).compile(options).as_text())


@pytest.mark.parametrize("triton", [True, False], ids=["triton", "cublas"])
@pytest.mark.parametrize(
    ("dtype", "precision", "rate"), [("float32", "highest", 66.9e12), ("bfloat16", None, 798e12)]
)
def test_a_large_product_takes_its_operations_over_the_rate(triton, dtype, precision, rate):
    program = compiled(
        lambda a, b: jnp.einsum("nik,njk->nij", a, b, precision=precision),
        array(3, 4096, 2048, dtype=dtype),
        array(3, 1024, 2048, dtype=dtype),
        xla_gpu_enable_triton_gemm=triton,
    )
    (product,) = filter(product_flops, program.walk())
    assert product.target.startswith("__cublas") != triton
    assert chunks.is_float32(product) == (dtype == "float32")
    found = cost(program, H100)
    assert found.flops == 2 * 3 * 4096 * 2048 * 1024
    assert found.seconds == pytest.approx(found.flops / rate)


def test_a_convolution_and_its_two_gradients_cost_the_same():
    def loss(x, kernel):
        axes = "NHWC", "HWIO", "NHWC"
        return jnp.square(
            lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, axes)
        ).sum()

    program = compiled(jax.grad(loss, (0, 1)), array(8, 33, 33, 16), array(3, 3, 16, 32))
    products = [*filter(product_flops, program.walk())]
    assert [*map(product_flops, products)] == [2 * (8 * 17 * 17 * 32) * (3 * 3 * 16)] * 3
    assert not any(map(chunks.is_float32, products))  # At JAX's default precision, these are TF32.


def test_a_gather_and_an_update_move_only_their_rows():
    table, rows = array(100_000, 1000, dtype="uint8"), array(100, dtype="int32")
    gather = cost(compiled(lambda x, at: x[at].astype(jnp.float32), table, rows), H100)
    assert gather.bytes == 100 * (4 + 1000 + 4 * 1000)
    assert gather.seconds == pytest.approx(gather.bytes / 3e12)

    update = jax.jit(lambda x, at: x.at[at[0]].add(1), donate_argnums=0)
    text = update.lower(table, rows).compile().as_text()
    assert 1000 <= cost(hlo.parse(text), H100).bytes < 4000


def test_a_loop_counts_as_often_as_it_runs():
    def nested(x, count):
        def inner(_, x):
            return lax.fori_loop(0, 7, lambda _, y: jnp.sin(y @ y), x)

        return lax.fori_loop(0, count, inner, x)

    program = compiled(nested, array(256, 256), array(dtype="int32"))
    assert cost(program, H100).flops == 7 * 2 * 256**3
    assert cost(program, H100, turns=lambda loop: 100).flops == 700 * 2 * 256**3


def test_a_transfer_to_the_host_would_be_noticed():
    def step(_, x):
        on_host = jax.device_put(jnp.sin(x), jax.memory.Space.Host)
        return jax.device_put(lax.optimization_barrier(on_host), jax.memory.Space.Device)

    program = compiled(lambda x: lax.fori_loop(0, 3, step, x), array(4))
    assert any(map(chunks.touches_host, program.walk()))
