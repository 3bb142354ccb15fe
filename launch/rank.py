"""Runs the rank study: the same as `ood-jax rank`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["rank", *sys.argv[1:]])
