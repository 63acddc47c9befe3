"""`--policy module:name`: a policy that the user's code defines."""

import os
import re
from pathlib import Path

from mjxroll.data.rollout import PolicyFunction
from mjxroll.support.errors import InputError
from mjxroll.task.term_modules import import_reference

HELP = (
    "module:name imports a host_policy, or a JAX function policy(obs, key), from the working "
    "folder or an installed package. That runs code."
)


def is_reference(policy: Path | str) -> bool:
    """Returns whether `--policy` names code. A folder of that name is taken for a run."""
    return bool(re.fullmatch(r".{2,}:[\w.]+", str(policy))) and not os.path.isdir(policy)


def import_policy(reference: str) -> PolicyFunction:
    """Returns the policy that "module:name" names."""
    policy = import_reference(reference, [Path.cwd()])
    if not callable(policy) or isinstance(policy, type):
        raise InputError(
            f"--policy {reference} is {policy!r:.100}, not a policy. Name the result of "
            "mjxroll.host_policy(f), or a JAX function policy(obs, key)."
        )
    return policy
