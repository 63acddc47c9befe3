"""Runs several processes as one job, on `jax.distributed`. With one process, nothing blocks."""

import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from mjxroll.support.errors import InputError, check_count

_PROCESS_COUNTS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
_LOST_PROCESS_MESSAGES = re.compile(r"gloo|nccl|heartbeat|coordination|barrier|socket closed", re.I)


class LostProcess(ConnectionError):
    """Another process of the job has exited. The documented type is `ConnectionError`."""


def connect(
    coordinator: str | None = None,
    *,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Connects this process to a multi-process job, so that `jax.devices()` lists every device.

    Call it in every process, before JAX creates any array. Give all three arguments, or none to
    have them detected from the launcher: Slurm, Open MPI, Kubernetes or a TPU pod.

    Args:
        coordinator: The address of process 0 as "host:port". It is the same in every process.
        num_processes: The number of processes in the job.
        process_id: The index of this process, from 0 to `num_processes - 1`.
    """
    given = [value is not None for value in (coordinator, num_processes, process_id)]
    if any(given) and not all(given):
        raise InputError(
            "Give all of --coordinator, --num-processes and --process-id, or none of them under "
            "a launcher."
        )
    options: dict[str, Any] = {}
    if coordinator is not None:
        host, _, port = coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"The coordinator is {coordinator!r}. Give process 0's host:port.")
        count = check_count("num_processes", num_processes)
        if check_count("process_id", process_id, least=0) >= count:
            raise InputError(f"The process id is {process_id}. Give one from 0 to {count - 1}.")
        options["cluster_detection_method"] = "deactivate"
        # JAX would listen on every interface, even for a job that is on one machine.
        options["coordinator_bind_address"] = coordinator if _is_loopback(host) else None
    # That service swallows SIGTERM, on which a run saves and exits.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(coordinator, num_processes, process_id, **options)
    except ValueError as error:
        fix = "Start it with a launcher, or give --coordinator, --num-processes and --process-id."
        raise InputError(f"Cannot join a job: {error} {'' if all(given) else fix}") from None


def was_launched() -> bool:
    """Returns whether `srun` or `mpirun` started this process as one of several."""
    return any(os.environ.get(name, "1") != "1" for name in _PROCESS_COUNTS)


def is_leader() -> bool:
    return jax.process_index() == 0


def by_leader(work: Callable[[], Any]) -> Any:
    """Runs `work` in process 0, and gives every process its result (through JSON) or its error."""
    if jax.process_count() == 1:
        return work()
    failure = None
    try:
        outcome = {"result": work() if is_leader() else None}
    except InputError as error:
        outcome = {"error": str(error)}
    except Exception as error:  # the others must not be left waiting
        outcome, failure = {"failure": f"{type(error).__name__}: {error}"}, error
    text = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = multihost_utils.broadcast_one_to_all(np.int32(text.size))
    text = multihost_utils.broadcast_one_to_all(np.resize(text, int(size)).astype(np.int32))
    outcome = json.loads(np.asarray(text, np.uint8).tobytes())
    if "error" in outcome:
        raise InputError(outcome["error"])
    if "failure" in outcome:
        raise failure or LostProcess(f"Process 0 has failed, with {outcome['failure']}")
    return outcome["result"]


def in_any_process(*flags: bool) -> list[bool]:
    """Returns whether each flag is true in any process, so that all take the same branch."""
    if jax.process_count() == 1:
        return list(flags)
    return multihost_utils.process_allgather(np.array(flags, np.int32)).any(axis=0).tolist()


def to_host(tree: Any) -> Any:
    """Returns the tree as NumPy arrays, gathering the shards that other processes hold."""

    def whole(leaf: Any) -> Any:
        is_here = not isinstance(leaf, jax.Array) or leaf.is_fully_addressable
        if is_here or leaf.is_fully_replicated:
            return leaf
        return multihost_utils.process_allgather(leaf, tiled=True)

    return jax.device_get(jax.tree.map(whole, tree))


@contextlib.contextmanager
def detecting_lost_processes() -> Iterator[None]:
    """Turns the failure of a transfer between processes into `LostProcess`."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        is_foreign = jax.process_count() > 1 and not isinstance(error, InputError)
        if is_foreign and _LOST_PROCESS_MESSAGES.search(str(error)):
            raise LostProcess(
                f"Process {jax.process_index()} of {jax.process_count()} has lost another "
                "process, so the job cannot continue. Its last checkpoint is intact: start every "
                "process again, with --resume."
            ) from error
        raise


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
