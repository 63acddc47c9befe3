"""`per_env`: declares a field of `State`, and how resets and steps treat it."""

import dataclasses
from collections.abc import Callable
from typing import Any

from mjxroll.task.setup import Setup


@dataclasses.dataclass(frozen=True)
class FieldRule:
    """The arguments of one call of `per_env`."""

    initial: Callable[[Setup], Any]
    world: str
    per_episode: bool
    per_substep: bool
    episode_result: bool


def per_env(
    initial: Callable[[Setup], Any] = lambda setup: None,
    *,
    world: str = "",
    per_episode: bool = False,
    per_substep: bool = False,
    episode_result: bool = True,
) -> Any:
    """Declares a field of `State`. No other list of fields needs an entry for it.

    In a pickle that is older than the field, its value is None.

    Args:
        initial: Returns the value for one new env, with no `env` axis. Let it return None for
            tasks that do not use the field, so that their checkpoints still resume bit for bit.
            Leave it out for a field that `episodes.create` computes.
        world: The name of the `World` attribute through which stages and the view read and write
            the field. Without one, only code that holds a `State` can. The options below need it.
        per_episode: Each episode starts from `initial`. Otherwise the value lasts across resets.
        per_substep: The field changes along with the physics. It is passed from one substep to the
            next, and its changes are kept while the env settles.
        episode_result: The value depends on how the episode went, so a curriculum that reads it is
            not updated after an episode that staggering cut short.
    """
    assert world or not (per_episode or per_substep), "These options need a `world` attribute."
    rule = FieldRule(initial, world, per_episode, per_substep, episode_result)
    return dataclasses.field(default=None, metadata={"rule": rule})


def rules_of(cls: type) -> dict[str, FieldRule]:
    """Returns the rule of each field of a dataclass, by name. All must come from `per_env`."""
    return {field.name: field.metadata["rule"] for field in dataclasses.fields(cls)}
