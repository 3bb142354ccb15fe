"""Real processes that are killed, stopped, doubled or split, against one left in peace."""

import contextlib
import random
import signal
import time

import pytest
from commands import assert_same_summary, loopback_address, output_of, python, started, wait_for

from ood_jax.sweep import load

pytestmark = [pytest.mark.slow, pytest.mark.trains]

RUNS = 2 * 3 * 8
STUDY = [
    *("linear", "--config=smoke", "--config.problems=example1", "--config.algorithms=erm,and_mask"),
    *("--config.draws=3", "--config.seeds=8", "--config.chunk_size=6"),
    *("--config.steps=300000", "--config.eval_every=100000"),
]
OFTEN = "--config.checkpoint_seconds=0"


def command(workdir, *flags):
    return ["-m", "ood_jax.launch", *STUDY, f"--workdir={workdir}", *flags]


def lines(workdir):
    return sum(len(path.read_text().splitlines()) for path in workdir.glob("runs/*.jsonl"))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed")
    python(*command(workdir))
    return workdir


@contextlib.contextmanager
def two_hosts(workdirs, *flags):
    joined = [f"--coordinator={loopback_address()}", "--process_count=2", *flags]
    with (
        started(*command(workdirs[0], *joined, "--process_id=0")) as first,
        started(*command(workdirs[1], *joined, "--process_id=1")) as second,
    ):
        yield first, second


def test_kill_9_at_random_moments(undisturbed, tmp_path):
    moments, finished = random.Random(0), set()
    for pattern in ("config.json", "checkpoints/*", "runs/*.jsonl", "checkpoints/*.json"):
        known = list(tmp_path.glob(pattern))
        with started(*command(tmp_path, OFTEN)) as process:
            wait_for(tmp_path, pattern, process, known)
            time.sleep(moments.uniform(0, 0.2))
        assert finished <= (finished := set(load(tmp_path).records))
    assert 0 < len(finished) < RUNS
    assert f"Trained {RUNS - len(finished)} runs" in python(*command(tmp_path))
    assert lines(tmp_path) == RUNS
    assert_same_summary(tmp_path, undisturbed)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_cleanly(number, undisturbed, tmp_path):
    with started(*command(tmp_path, OFTEN)) as process:
        wait_for(tmp_path, "runs/*.jsonl", process)
        process.send_signal(number)
        output = output_of(process, 128 + number)
    assert f"Stopped with {RUNS - lines(tmp_path)} runs to go" in output
    python(*command(tmp_path))
    assert_same_summary(tmp_path, undisturbed)


@pytest.mark.parametrize(
    ("folder", "flags"), [("runs", []), ("checkpoints", [OFTEN, "--config.chunk_size=48"])]
)
def test_a_write_that_the_system_refuses(folder, flags, undisturbed, tmp_path):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))\n"
        "from ood_jax.launch.main import main; main()"
    )
    arguments = command(tmp_path, *flags)[2:]
    output = python("-c", script, *arguments, status=2, JAX_ENABLE_COMPILATION_CACHE="false")
    assert f"Error: Cannot write {tmp_path / folder}" in output
    assert "File too large" in output
    assert not list(tmp_path.glob("checkpoints/*"))
    python(*command(tmp_path))
    assert_same_summary(tmp_path, undisturbed)


@pytest.mark.parametrize("flags", [[OFTEN, OFTEN], ["--shard=0/2", "--shard=1/2"]])
def test_two_launches_on_one_workdir(flags, undisturbed, tmp_path):
    with started(*command(tmp_path, flags[0])) as one, started(*command(tmp_path, flags[1])) as two:
        output_of(one), output_of(two)
    assert lines(tmp_path) == RUNS or flags[0] == OFTEN
    assert_same_summary(tmp_path, undisturbed)


def test_two_hosts_on_one_disk_write_each_run_once(undisturbed, tmp_path):
    with two_hosts([tmp_path, tmp_path]) as hosts:
        assert all(f"Trained {RUNS // 2} runs" in output_of(host) for host in hosts)
    assert lines(tmp_path) == RUNS
    assert_same_summary(tmp_path, undisturbed)


def test_two_hosts_with_their_own_disks_survive_one_dying(undisturbed, tmp_path):
    disks = [tmp_path / "first", tmp_path / "second"]
    with two_hosts(disks, OFTEN) as (_, second):
        wait_for(disks[1], "runs/*.jsonl", second)
        second.kill()
        second.wait()
    kept = lines(disks[1])
    with two_hosts(disks, OFTEN) as hosts:
        outputs = [output_of(host) for host in hosts]
    assert f"Trained {RUNS // 2 - kept} runs" in outputs[1]
    assert [lines(disk) for disk in disks] == [RUNS, RUNS]
    assert_same_summary(disks[0], undisturbed)
