"""Runs the games study: the same as `ood-jax games`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["games", *sys.argv[1:]])
