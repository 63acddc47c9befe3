"""`play`: runs a policy in real time, and serves a page from which to watch and steer it."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, Self

from mjxroll.data.rollout import STAND_INS, PolicyFunction
from mjxroll.env.env import Env
from mjxroll.env.make import make
from mjxroll.env.state import State
from mjxroll.learn.policy import Policy
from mjxroll.render.browser.server import LOOPBACK, serving, url_of
from mjxroll.support.errors import InputError, check_count
from mjxroll.support.files import PathLike
from mjxroll.support.printing import in_notebook, note
from mjxroll.task.task import Task
from mjxroll.taskfile.config import built_in_tasks
from mjxroll.training.run import Run
from mjxroll.viewer.newest_policy import NewestPolicy
from mjxroll.viewer.session import Session

_CHECKPOINT_PERIOD, _WAIT_PERIOD = 2.0, 0.2  # seconds


def play(
    source: Env | Task | PathLike,
    policy: PolicyFunction | PathLike | None = None,
    *,
    num_envs: int = 4,
    seed: int = 0,
    deterministic: bool = True,
    host: str = LOOPBACK,
    port: int | None = None,
) -> "Viewer":
    """Starts a live viewer, and returns once it has compiled. It needs the `viewer` extra.

    The viewer runs in the background. In a script, `print(viewer.url)` and then `viewer.wait()`.

    Args:
        source: An `Env`, a `Task`, a task's name or file, or a run. Rebuilding a run's task runs
            the code that it names, as `Run.env` does.
        policy: "zero", "random", a run, or any policy that `rollout` takes. By default, that of
            the run in `source`, or else "zero". A run that is still training is followed from
            checkpoint to checkpoint. Give one with its own network as `Run(path, trust_code=True)`.
        num_envs: The number of envs to simulate. The page shows one at a time.
        seed: The random seed.
        deterministic: Whether a run's policy takes the most likely action instead of sampling one.
        host: The address to listen on. One that other machines can reach gives a warning.
        port: The port to listen on. By default, the first free one from 8080; 0 is any free one.
    """
    num_envs, seed = check_count("num_envs", num_envs), check_count("seed", seed, 0)
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(serving(host, port))  # first, as a bad port shows at once
        from mjxroll.viewer.loop import LiveLoop

        if isinstance(source, Env | Task):
            env = source if isinstance(source, Env) else Env(source)
        elif is_run(source):
            run = Run(source, trust_code=True)
            env, policy = run.env(), run if policy is None else policy
        else:
            env = make(source)
        session = Session(env, _policy(env, policy, deterministic), num_envs, seed)
        return Viewer(url_of(server), session, LiveLoop(server, session).run, stack.pop_all())


def is_run(source: Any) -> bool:
    """Returns whether `source` names a run or one of its checkpoints, and so not a task."""
    if isinstance(source, Run):
        return True
    if not isinstance(source, str | os.PathLike) or str(source) in built_in_tasks():
        return False
    path = os.path.normpath(os.path.expanduser(source))
    return os.path.isdir(path) or os.path.basename(os.path.dirname(path)) == "checkpoints"


class Viewer:
    """A live viewer, from `play`. As a context manager, it stops at the end of the block.

    Attributes:
        url: The page's address.
    """

    def __init__(
        self,
        url: str,
        session: Session,
        loop: Callable[[threading.Event], None],
        server: contextlib.ExitStack,
    ) -> None:
        self.url, self._session, self._server = url, session, server
        self._stopping = threading.Event()
        self._error: Exception | None = None
        jobs = [loop]
        if isinstance(session.source, NewestPolicy):
            jobs.append(functools.partial(_follow, session.source))
        self._threads = [threading.Thread(target=self._run, args=[x], daemon=True) for x in jobs]
        for thread in self._threads:
            thread.start()
        atexit.register(self.stop)  # Python must not shut down while a thread is inside JAX

    @property
    def state(self) -> State:
        """The envs' latest `State`. Its `tunable` has the numbers that the sliders have set."""
        return self._session.state

    def wait(self) -> None:
        """Blocks until Ctrl-C, an error or another thread's `stop`, and then stops the viewer."""
        with self:
            while not self._stopping.wait(_WAIT_PERIOD):  # Windows cannot interrupt an endless wait
                pass

    def stop(self) -> None:
        """Stops simulating, and frees the port. Raises the error that ended the viewer, if any."""
        atexit.unregister(self.stop)
        self._stopping.set()
        with self._server:
            for thread in self._threads:
                thread.join()
        error, self._error = self._error, None
        if error is not None:
            raise error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Viewer({'stopped' if self._stopping.is_set() else self.url})"

    def _run(self, job: Callable[[threading.Event], None]) -> None:
        try:
            job(self._stopping)
        except Exception as error:
            self._error = error
            self._stopping.set()
            if in_notebook():  # where nothing waits for it
                note(f"The viewer has stopped: {error!r}. Its stop() raises the error.")


def _follow(newest: NewestPolicy, stopping: threading.Event) -> None:
    """Runs in a thread of its own, since reading a checkpoint takes longer than a step."""
    while not stopping.wait(_CHECKPOINT_PERIOD):
        newest.refresh()


def _policy(env: Env, given: Any, deterministic: bool) -> PolicyFunction | NewestPolicy:
    if given is None or (isinstance(given, str) and given in STAND_INS):
        return STAND_INS[given or "zero"](env)
    if isinstance(given, str | os.PathLike):
        if not is_run(given):
            raise InputError(
                f"The policy {str(given)!r} is not a run's folder. Give one, or zero or random."
            )
        newest = NewestPolicy(Run(given), deterministic)
        newest.policy.check(env)
        return newest
    if isinstance(given, Policy):
        given.check(env)
    return given
