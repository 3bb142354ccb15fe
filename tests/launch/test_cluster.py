"""How the tasks of a job divide the GPUs that a made-up nvidia-smi lists."""

import os
import socket
import types

import pytest

from ood_jax.errors import InputError
from ood_jax.launch import cluster


def shares(tasks, monkeypatch):
    """Each task's GPUs, and how many tasks its node has. A task: node, GPUs listed, variable."""
    messages, results = [], []
    monkeypatch.setattr(os, "environ", {})
    for is_rehearsal in (True, False):
        for index, (node, listed, visible) in enumerate(tasks):
            os.environ.clear()
            os.environ.update({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
            settings = {"jax_platforms": None, "jax_cuda_visible_devices": "JAX's choice"}
            config = types.SimpleNamespace(values=settings, update=settings.__setitem__)
            lines = [f"GPU {n}: H100 (UUID: GPU-{node}-{gpu})" for n, gpu in enumerate(listed)]

            def exchange(message, is_rehearsal=is_rehearsal, index=index):
                if is_rehearsal:
                    messages.append(message)
                    return [b'["", 0, ""]'] * index + [message]
                return [*messages[:index], message, *messages[index + 1 :]]

            monkeypatch.setattr(cluster, "jax", types.SimpleNamespace(config=config))
            monkeypatch.setattr(socket, "gethostname", node.__str__)
            monkeypatch.setattr("subprocess.check_output", lambda *_, ls=lines, **__: "\n".join(ls))
            cluster._divide_machine(types.SimpleNamespace(exchange=exchange), index)
            neighbours = os.environ["OOD_JAX_LOCAL_PROCESSES"]
            results.append((settings["jax_cuda_visible_devices"], neighbours))
    return results[len(tasks) :]


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        # A task on each node.
        ([("a", "wxyz", "0,1,2,3"), ("b", "wxyz", "0,1,2,3")], [("all", "1")] * 2),
        # Two on each, dealt in turn.
        ([(node, "wxyz", "0,1,2,3") for node in "abab"], [("0,2", "2")] * 2 + [("1,3", "2")] * 2),
        # Started by hand, with no variable.
        ([("a", "xyz", None)] * 2, [("0,2", "2"), ("1", "2")]),
        # The job has two of the node's GPUs. CUDA numbers those from 0.
        ([("a", "wxyz", "2,3")] * 2, [("0", "2"), ("1", "2")]),
        # Slurm has bound each task, with a cgroup or with the variable alone.
        ([("a", "wx", "0,1"), ("a", "yz", "0,1")], [("all", "2")] * 2),
        ([("a", "wxyz", "0,1"), ("a", "wxyz", "2,3")], [("all", "2")] * 2),
        # With no nvidia-smi, as on AMD's cards.
        ([("a", "", "0")] * 2, [("all", "2")] * 2),
        ([("a", "", "0,1")] * 2, [("0", "2"), ("1", "2")]),
        # No GPU is there, or none is allowed.
        ([("a", "", None)] * 3, [("JAX's choice", "3")] * 3),
        ([("a", "w", "-1")] * 2, [("JAX's choice", "2")] * 2),
    ],
)
def test_the_gpus_of_a_node_are_all_used_and_none_twice(tasks, expected, monkeypatch):
    assert shares(tasks, monkeypatch) == expected


@pytest.mark.parametrize("first", [[], [("b", "xy", None)]])
def test_more_tasks_than_gpus_are_refused(first, monkeypatch):
    with pytest.raises(InputError, match="3 processes on a share 2 GPUs"):
        shares([*first, *[("a", "xy", None)] * 3], monkeypatch)
    assert os.environ["OOD_JAX_LOCAL_PROCESSES"] == ("1" if first else "3")  # By the first task.
