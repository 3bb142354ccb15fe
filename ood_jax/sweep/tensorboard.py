"""A callback that writes each evaluation for TensorBoard, as soon as it is made."""

import re
import struct
import time
import uuid

import numpy as np
from etils import epath

from ood_jax.files import write_atomically, writing
from ood_jax.sweep.observers import Evaluation

_MAX_ELEMENTS = 16


class TensorBoard:
    """For `sweep(on_evaluation=...)`: writes a folder of events for each run, named by its labels.

    A metric of up to 16 numbers gives a curve for each, as `NAME/INDEX`. Larger metrics and values
    that are not finite are left out.

    Args:
        folder: The folder or bucket path to give `tensorboard --logdir`.
    """

    def __init__(self, folder: epath.PathLike) -> None:
        self._folder = epath.Path(folder).expanduser()
        # Launches never share a file, and TensorBoard reads a run's files in the order of names.
        self._name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"

    def __call__(self, evaluation: Evaluation) -> None:
        # A SummaryWriter holds a thread and a file open, and thousands of runs may train at once.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        event = Event(wall_time=time.time(), step=evaluation.step)
        for name, array in evaluation.metrics.items():
            values = np.asarray(array, float)
            for index, value in np.ndenumerate(values) if values.size <= _MAX_ELEMENTS else ():
                if np.isfinite(value):
                    event.summary.value.add(
                        tag="/".join([name, *map(str, index)]), simple_value=value
                    )
        content = event.SerializeToString()
        parts = struct.pack("<Q", len(content)), content
        record = b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
        folder = self._folder / _run_name(evaluation)
        if "://" not in str(folder):
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / self._name).open("ab") as file:
                    file.write(record)
        else:  # A bucket's files cannot grow.
            write_atomically(folder / f"{self._name}.{evaluation.step:010}", record)


def _run_name(evaluation: Evaluation) -> str:
    """Safe as a folder's name. The id tells apart the runs of launches with the same labels."""
    labels = (f"{name}={value}" for name, value in evaluation.labels.items())
    text = re.sub(r"[^\w=,.+-]+", "_", ",".join(labels)).encode()[:180].decode(errors="ignore")
    return ",".join(filter(None, [text, f"seed={evaluation.seed}", evaluation.run_id[:6]]))
