"""Runs the difficulty study: the same as `ood-jax difficulty`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["difficulty", *sys.argv[1:]])
