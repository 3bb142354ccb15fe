"""Runs the continual study: the same as `ood-jax continual`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["continual", *sys.argv[1:]])
