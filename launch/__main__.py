"""`python -m ood_jax.launch` is `ood-jax`."""

from ood_jax.launch.main import main

if __name__ == "__main__":
    main()
