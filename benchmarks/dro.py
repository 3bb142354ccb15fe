"""The dro command's cost, and its answer beside SciPy's: python benchmarks/dro.py adult.csv

Every command starts with an empty compilation cache.
"""

import pathlib
import sys
import tempfile

import numpy as np
import pandas as pd
from common import LAUNCHER, report_cost, timed_python
from scipy import optimize, special

LABEL, GROUPS, L2 = "income", ["race", "sex"], 0.005


def command(name: str, table: pathlib.Path, *flags: str, limits=(None, None)) -> pd.DataFrame:
    """Prints what the command cost, and returns its summary."""
    settings = {"data": table, "label": LABEL, "groups": ",".join(GROUPS)}
    with tempfile.TemporaryDirectory() as folder:
        arguments = [f"--config.{field}={value}" for field, value in settings.items()]
        arguments += [*flags, f"--workdir={folder}/out"]
        done = timed_python(*LAUNCHER, "dro", *arguments, cache=f"{folder}/cache")
        report_cost(f"dro: {name}, wall time", done.seconds, "s", limits[0])
        report_cost(f"dro: {name}, peak memory", done.gigabytes, "GB", limits[1])
        print(done.lines[-1], pd.read_csv(f"{folder}/out/stops.csv").to_string(), sep="\n")
        return pd.read_csv(f"{folder}/out/summary.csv")


def scipy_worst_excess(frame: pd.DataFrame) -> dict[str, float]:
    """Of ERM and at the optimum, on all rows in float64."""
    x = pd.get_dummies(frame.drop(columns=[LABEL, *GROUPS])).to_numpy(float)
    x = np.c_[(x - x.mean(axis=0)) / x.std(axis=0), np.ones(len(x))]
    signed = x * (2 * pd.factorize(frame[LABEL])[0] - 1)[:, None]
    groups = [signed[rows] for rows in frame.groupby(GROUPS).indices.values()]

    def risk(theta: np.ndarray, rows: np.ndarray) -> tuple[float, np.ndarray]:
        margins = rows @ theta
        slope = 2 * L2 * theta - special.expit(-margins) @ rows / len(rows)
        return np.logaddexp(0, -margins).mean() + L2 * theta @ theta, slope

    start = np.zeros(x.shape[1])
    erm, *alone = (
        optimize.minimize(risk, start, rows, "L-BFGS-B", jac=True, tol=1e-12)
        for rows in (signed, *groups)
    )

    def excess(theta: np.ndarray) -> np.ndarray:
        return np.array([risk(theta, rows)[0] for rows in groups]) - [fit.fun for fit in alone]

    below = {
        "type": "ineq",
        "fun": lambda v: v[-1] - excess(v[:-1]),
        "jac": lambda v: np.array([np.r_[-risk(v[:-1], rows)[1], 1] for rows in groups]),
    }
    best = optimize.minimize(
        lambda v: (v[-1], np.eye(len(v))[-1]),
        np.r_[erm.x, 1],
        jac=True,
        method="SLSQP",
        constraints=below,
        options={"maxiter": 1000, "ftol": 1e-9},
    )
    return {"erm": excess(erm.x).max(), "dro": excess(best.x[:-1]).max()}


def main(table: pathlib.Path) -> None:
    frame = pd.read_csv(table)
    command("the table", table, limits=(60, 2))
    with tempfile.TemporaryDirectory() as folder:
        pd.concat([frame] * 10).to_csv(longer := pathlib.Path(folder, "ten.csv"), index=False)
        command("ten times its rows", longer)
    fields = "calibration=alone", "update=worst_group", "test_fraction=0", "seeds=1"
    summary = command("the thesis's method on all rows", table, *(f"--config.{f}" for f in fields))
    ours = summary.query("group == 'worst' and metric == 'train_excess_risk'").set_index("method")
    for method, value in scipy_worst_excess(frame).items():
        print(f"Worst excess of {method}: {ours['mean'][method]:.5f}; SciPy {value:.5f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(pathlib.Path(sys.argv[1]))
