"""`NewestPolicy`: the policy of a run that may still be training."""

import contextlib

from mjxroll.support.errors import InputError
from mjxroll.training.checkpoints import checkpoints
from mjxroll.training.run import Run


class NewestPolicy:
    """Follows the checkpoint that a `Run` names: the newest, the best, or a fixed one.

    Attributes:
        policy: The latest `Policy` that loaded. Only its weights change, so nothing recompiles.
        steps: The training steps of its checkpoint.
        total_steps: Each env's share of those, for the task's schedules.
    """

    def __init__(self, run: Run, deterministic: bool) -> None:
        self._run = run
        self.steps, self.total_steps = int(run._required_checkpoint().name), run.total_steps
        self.policy = run.policy(deterministic=deterministic)

    def refresh(self) -> None:
        """Loads a new checkpoint, if there is an intact one. Otherwise it keeps the policy."""
        # Training removes an old checkpoint at any moment, and a copy may be only half there.
        with contextlib.suppress(InputError, OSError):
            path = self._run._checkpoint()
            if path is not None and int(path.name) != self.steps:
                self.policy = checkpoints.restore_policy(path, like=self.policy)
                self.steps, self.total_steps = int(path.name), self._run.total_steps
