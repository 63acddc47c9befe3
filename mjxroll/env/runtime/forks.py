"""Refuses to simulate in a forked process, where JAX would wait for threads that are not there."""

import os

from jax._src import xla_bridge  # JAX has no public way to ask without starting its threads

from mjxroll.support.errors import InputError

_has_lost_threads = False


def has_lost_threads() -> bool:
    """Returns whether this process was forked from one in which JAX had started."""
    return _has_lost_threads


def refuse_forked() -> None:
    if _has_lost_threads:
        raise InputError(
            "This process was forked after JAX had started, so it lacks JAX's threads and an env "
            "would hang in it. Start workers with 'spawn': multiprocessing.get_context('spawn'), "
            "or for Gymnasium's async mode vector_kwargs={'context': 'spawn'}. A GymVectorEnv, "
            "which make_vec gives by default, uses every core with no workers."
        )


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = bool(xla_bridge._backends)  # backends_are_initialized takes a lock


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
