"""Two hosts on loopback, of which one is late, stopped, killed or frozen."""

import contextlib
import itertools
import signal

import gcs
import numpy as np
import pandas as pd
import pytest
from commands import PATIENCE, TESTS, assert_same_summary, loopback_address, output_of, started
from walks import walks

from ood_jax.launch.main import main
from ood_jax.studies import domains
from ood_jax.sweep import load, sweep

pytestmark = [pytest.mark.slow, pytest.mark.trains]


def by_hand(address, index):
    return [f"--coordinator={address}", "--process_count=2", f"--process_id={index}"], {}


def under_slurm(address, index):
    step = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "PROCID": index}
    variables = {f"SLURM_{name}": str(value) for name, value in (step | {"LOCALID": index}).items()}
    variables |= dict.fromkeys(["JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"], address)
    return ["--distributed"], variables


@contextlib.contextmanager
def two_hosts(way, commands, **variables):
    address = loopback_address()
    with contextlib.ExitStack() as stack:
        ways = [way(address, index) for index in range(2)]
        yield [
            stack.enter_context(started(*command, *flags, **own, **variables))
            for command, (flags, own) in zip(commands, ways, strict=True)
        ]


def walking(way, folder, faults, *flags):
    commands = [[TESTS / "hosted.py", folder / str(n), f, *flags] for n, f in enumerate(faults)]
    return two_hosts(way, commands, XDG_CACHE_HOME=str(folder / "cache"))


def assert_complete(folder):
    alone = sweep(walks(), 2, workdir=folder / "alone")
    for disk in (load(folder / "0"), load(folder / "1")):
        assert disk.records == alone.records
        assert {*disk.shelf.places()} == {*alone.shelf.places()} != set()
        for place in alone.shelf.places():
            np.testing.assert_equal(disk.shelf.read(place), alone.shelf.read(place))


def test_a_late_host_is_waited_for(tmp_path):
    """It is busy for longer than a host may be silent, before and in the sweep, on one device."""
    with walking(by_hand, tmp_path, ["none", "late"], "--heartbeat_seconds=4") as hosts:
        assert all("trained=4 retrained=0" in output_of(host) for host in hosts)
    assert_complete(tmp_path)


@pytest.mark.parametrize(("dead", "fault"), [(0, "SIGKILL"), (1, "SIGKILL"), (0, "SIGSTOP")])
def test_a_dead_host_ends_the_other(dead, fault, tmp_path):
    faults = [fault if index == dead else "none" for index in range(2)]
    with walking(by_hand, tmp_path, faults, "--heartbeat_seconds=4") as hosts:
        output, _ = hosts[1 - dead].communicate(timeout=PATIENCE)
    assert hosts[1 - dead].returncode != 0
    assert "JAX distributed service detected fatal errors" in output


def test_a_host_that_never_starts_ends_the_other(tmp_path):
    flags, _ = by_hand(loopback_address(), 0)
    with started(TESTS / "hosted.py", tmp_path, "none", *flags, "--join_seconds=1") as host:
        output, _ = host.communicate(timeout=PATIENCE)
    assert host.returncode != 0
    assert "DEADLINE_EXCEEDED" in output


def test_sigterm_while_compiling_stops_both_and_the_other_saves(tmp_path):
    with walking(under_slurm, tmp_path, ["compiling", "outlasts"]) as (first, second):
        assert "The same command resumes" in output_of(first, 128 + signal.SIGTERM)
        assert "Host 0 was stopped by SIGTERM." in output_of(second, 1)
    with walking(under_slurm, tmp_path, ["none", "none"]) as hosts:
        assert all("retrained=0" in output_of(host) for host in hosts)
    assert_complete(tmp_path)


def test_sigterm_to_one_saves_both_and_neither_compiles_again(tmp_path):
    with walking(by_hand, tmp_path, ["outlasts", "SIGTERM"]) as (first, second):
        assert "Host 1 was stopped by SIGTERM." in output_of(first, 1)
        assert "stopped with" in output_of(second, 1)
    assert all(list(tmp_path.glob(f"{disk}/checkpoints/*.json")) for disk in "01")
    with walking(by_hand, tmp_path, ["gpus", "gpus"]) as hosts:
        outputs = [*map(output_of, hosts)]
    assert all("trained=4 retrained=0\ncompiled=0 cached=" in output for output in outputs), outputs
    assert all("resumed=True" in output for output in outputs), outputs
    assert not any("cached=0" in output for output in outputs)
    assert [output.split("gpus=")[1].split()[0] for output in outputs] == ["0,2", "1,3"]
    assert_complete(tmp_path)


def test_collectives_stand_in_if_the_names_of_jax_have_moved(tmp_path):
    with walking(by_hand, tmp_path, ["moved", "moved"]) as hosts:
        assert all("trained=4 retrained=0" in output_of(host) for host in hosts)
    assert_complete(tmp_path)


def test_two_hosts_stop_and_resume_in_one_bucket(tmp_path):
    with gcs.served() as storage:
        variables, workdir = gcs.variables(storage.address), f"gs://{gcs.BUCKET}/w"
        for faults, status in ((["SIGTERM", "outlasts"], 1), (["none", "none"], 0)):
            commands = [[TESTS / "hosted.py", workdir, fault] for fault in faults]
            with two_hosts(by_hand, commands, **variables) as hosts:
                outputs = [output_of(host, status) for host in hosts]
            assert not status or any(n.endswith(".json") for n in storage.names("w/checkpoints/"))
        assert all("trained=4 retrained=0" in output for output in outputs)
        assert all("resumed=True" in output for output in outputs), outputs
        for disk, name in itertools.product("01", storage.names("w/")):
            if name == "config.json" or name.startswith(("runs/", "models/")):
                (path := tmp_path / disk / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(storage.objects[f"w/{name}"])
    assert_complete(tmp_path)


def test_a_study_with_baselines_and_kept_models(tmp_path, monkeypatch):
    x = np.random.default_rng(0).normal(size=(2, 150))
    table = pd.DataFrame({"x": x[0], "y": (x.sum(0) > 0).astype(int), "site": [*"abc"] * 50})
    table.to_csv(rows := tmp_path / "rows.csv", index=False)
    settings = f"data={rows} label=y env=site test_envs=c model=linear draws=1 seeds=2 steps=20"
    settings += " algorithms=erm,constant,boosted_trees"
    command = ["domains", "--config=smoke", *(f"--config.{pair}" for pair in settings.split())]
    commands = [["-m", "ood_jax.launch", *command, f"--workdir={tmp_path}/{n}"] for n in range(2)]
    with two_hosts(under_slurm, commands) as hosts:
        outputs = [*map(output_of, hosts)]
    assert all("Trained 3 runs" in output and "again" not in output for output in outputs)
    assert [(tmp_path / disk / "report.html").exists() for disk in "01"] == [True, False]
    monkeypatch.setattr("ood_jax.launch.runtime.configure", lambda: None)
    main([*command, f"--workdir={tmp_path}/alone"])
    assert_same_summary(tmp_path / "0", tmp_path / "alone")
    for method in ("erm", "constant", "boosted_trees"):
        # The other host trained seed 1.
        ours, alone = (domains.load_model(tmp_path / d, method, seed=1) for d in ("0", "alone"))
        np.testing.assert_allclose(ours.predict_proba(table), alone.predict_proba(table), atol=1e-5)
