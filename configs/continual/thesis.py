"""Figure 2.6: Split-MNIST, as a stream and in epochs."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.samples_per_task = (96,)
    config.epochs = (1, 10, 0)  # In 10 epochs the network does not learn its later tasks.
    return config
