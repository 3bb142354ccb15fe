"""`ood-jax check`."""

import signal
import sys

import jax

from ood_jax.errors import InputError
from ood_jax.launch import runtime
from ood_jax.launch.flags import FLAGS

_OWN_FLAGS = ("workdir", "cpu_devices")


def check(words: list[str], overrides: dict[str, str]) -> None:
    """Prints the report. The exit status is 1 if a check has failed."""
    from ood_jax import check

    if words or overrides or any(FLAGS[name].present for name in FLAGS if name not in _OWN_FLAGS):
        raise InputError(
            "`ood-jax check` checks one host, and takes only --workdir and --cpu_devices."
        )
    platforms = jax.config.values["jax_platforms"]
    if platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")  # The reference is trained there.
    runtime.configure()
    workdir = FLAGS.workdir or "results/check"
    path = f"{workdir.rstrip('/')}/{check.REPORT_FILE}"
    try:
        findings = check.check(workdir)
    except KeyboardInterrupt as stop:
        print(f"Stopped. The report so far is in {path}.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
    print(findings.to_markdown(), end="", flush=True)
    print(f"\nThis report is in {path}.", file=sys.stderr)
    if not findings.is_sound:
        sys.exit(1)
