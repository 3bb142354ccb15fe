"""The CPU lowering of random draws, against published vectors and JAX's own."""

import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from ood_jax.sweep import grid, sweep

pytestmark = pytest.mark.numbers

# Random123's known answers for Threefry-2x32 with 20 rounds: key, counter, result.
KNOWN = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF,) * 2, (0xFFFFFFFF,) * 2, (0x1CB996FC, 0xBB002BE7)),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
]


def test_published_vectors():
    keys, counters, expected = np.array(KNOWN, np.uint32).swapaxes(0, 1)

    def encrypt(key, data):
        return {"bits": jax.vmap(threefry_2x32)(*data)}

    found = sweep(grid(encrypt), seeds=1, data=(keys, counters), progress=False).final("bits")
    np.testing.assert_array_equal(found[0, 0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 6])
def test_draws_of_every_shape_have_jaxs_bits(seeds):
    shapes = [(), (1,), (5,), (2, 1, 3), (0, 2), (2**16 + 1,), (3, 2200, 10)]

    def draw(key, offset):
        keys = jax.random.split(jax.random.fold_in(key, offset), (len(shapes), 2))
        drawn = [jax.random.bits(k, shape) for k, shape in zip(keys[:, 0], shapes, strict=True)]
        drawn.append(jax.vmap(lambda k: jax.random.bits(k, (3,)))(keys[:, 1]))
        bits = jax.numpy.concatenate([part.ravel()[-20:] for part in drawn])
        return {"bits": bits, "key": jax.random.key_data(key)}

    results = sweep(grid(draw, offset=[0, 7]), seeds=seeds, progress=False)
    for offset, bits, keys in zip([0, 7], *map(results.final, ("bits", "key")), strict=True):
        for found, key in zip(bits, keys.astype(np.uint32), strict=True):
            np.testing.assert_array_equal(
                found, draw(jax.random.wrap_key_data(key), offset)["bits"]
            )
