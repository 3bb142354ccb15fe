"""Runs every benchmark, and prints each ratio beside its baseline: make benchmarks

Needs the `benchmark` extra. Without a data file, its benchmarks use made-up data of the same size.
"""

import argparse
import pathlib
import subprocess
import sys
import tempfile

import stand_ins

# Each benchmark, and the options that name its data.
BENCHMARKS = {
    "startup": None,
    "waiting": "readmission",
    "linear": None,
    "scaling": None,
    "tables": "adult",
    "domains": "adult",
    "dro": "adult",
    "vision": None,
    "features": "photos",
    "transformer_features": "photos texts",
    "streaming": None,
    "games": None,
    "continual": "mnist",
}
HEADER = "| Benchmark | Baseline | ood_jax | Times as fast | Target |\n|---|---|---|---|---|"


def rows_of(name: str, *arguments: str) -> tuple[list[str], bool]:
    """Shows a benchmark's output as it comes. Returns its rows, and whether it ran to its end."""
    command = [sys.executable, str(pathlib.Path(__file__).with_name(f"{name}.py")), *arguments]
    print(f"\n{name}", file=sys.stderr)
    rows = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout:
            print(line, end="", file=sys.stderr)
            rows += [line.rstrip()] if line.startswith("| ") else []
    return rows, child.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--adult", help="UCI Adult as a CSV, with income, race and sex")
    parser.add_argument("--mnist", help="MNIST as an .npz")
    parser.add_argument("--photos", help="a folder of JPEG files")
    parser.add_argument("--texts", help="a CSV with a column `text`")
    parser.add_argument("--readmission", help="the Diabetes 130-US Hospitals table, for `waiting`")
    options = vars(parser.parse_args())
    for kind in " ".join(filter(None, BENCHMARKS.values())).split():
        if options[kind] and not pathlib.Path(options[kind]).exists():
            parser.error(f"There is no {options[kind]}.")
    table, notes, failed = [HEADER], [], []
    with tempfile.TemporaryDirectory() as folder:
        for name in options["only"]:
            kinds = (BENCHMARKS[name] or "").split()
            for kind in kinds:
                if not options[kind] and hasattr(stand_ins, kind):
                    options[kind] = str(getattr(stand_ins, kind)(pathlib.Path(folder)))
                    notes.append(f"Made-up data stood in for --{kind}.")
            rows, is_whole = rows_of(name, *filter(None, map(options.get, kinds)))
            table += rows
            failed += [] if is_whole else [name]
    print("", *table, "", *notes, sep="\n")
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
