"""Runs the domains study: the same as `ood-jax domains`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["domains", *sys.argv[1:]])
