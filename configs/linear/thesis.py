"""The full protocol of Słowik's Tables 3.1 and 3.2, with every method but screened_erm."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict(type_safe=False)
    config.problems = ("example1", "example1s", "example2", "example2s", "example3", "example3s")
    config.algorithms = (
        *("erm", "irm_v1", "iga", "and_mask", "sd", "clrg"),
        *("ib_erm", "ib_irm", "whitened_erm", "isr_mean", "oracle"),
    )
    config.n_envs = 3
    config.dim_inv = 5
    config.dim_spu = 5
    config.n_samples = 10_000
    config.seeds = 50
    config.draws = 20
    config.steps = 10_000
    return config
