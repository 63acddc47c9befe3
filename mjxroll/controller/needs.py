"""Finds what a term's value depends on, by tracing it."""

import dataclasses
import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.controller.tracing import Traced, union
from mjxroll.physics import data_fields
from mjxroll.scene.names import Pattern
from mjxroll.task.binding import Node
from mjxroll.task.patch import Command
from mjxroll.task.setup import Setup
from mjxroll.view.term_calls import run_term
from mjxroll.view.world import Moment, World


class Need(enum.Enum):
    """What a term can depend on, besides MuJoCo's fields, commands and its arguments."""

    ACTION = "the action"
    STEPS = "the time"
    CHANCE = "random numbers"
    VARIANT = "the scene's variant"
    EPISODE = "what only the simulator knows of an episode, such as a curriculum"
    TRAINING_STEPS = "s.total_steps"
    ARGUMENTS = "the terms inside it"
    CARRY = "its carry"


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a term's value depends on, now or through its carry.

    Attributes:
        fields: The state and data fields that a controller cannot know by itself.
        model: The model fields that differ between envs.
        commands: The commands' names.
        others: The rest.
        advances: Whether its carry changes from step to step.
        selected: The kind and the ids of the elements that it names, if it names one set.
        takes_pictures: Whether it uses a camera.
    """

    fields: frozenset[str]
    model: frozenset[str]
    commands: frozenset[str]
    others: frozenset[Need]
    advances: bool
    selected: tuple[str, tuple[int, ...]] | None
    takes_pictures: bool

    @property
    def needs_the_world(self) -> bool:
        """Whether it needs anything that a controller does not have."""
        unknown = self.others & {Need.CHANCE, Need.VARIANT, Need.EPISODE}
        return bool(self.fields or self.model or unknown)


class _Watched(World):
    """A world whose physics is given, and that notes what terms select."""

    selected: set[tuple[str, tuple[int, ...]]]
    pixels: list[int]

    def select(self, kind: str, pattern: Pattern) -> np.ndarray:
        ids = super().select(kind, pattern)
        self.selected.add((kind, tuple(ids.tolist())))
        return ids

    def note_picture(self, pixels: int) -> None:
        self.pixels.append(pixels)


def own_fields(setup: Setup) -> dict[str, Need]:
    """Returns the state fields that a controller can keep by itself -> what decides them."""
    stored = {} if setup.starts is None else setup.starts.fields
    written = {field for field, path in setup.writers if not path.startswith("actions.")}
    if setup.motor_models:
        written.add("ctrl")
    own = {} if setup.task.settle_steps else {"ctrl": Need.ACTION, "time": Need.STEPS}
    return {field: need for field, need in own.items() if field not in {*stored, *written}}


def needs_of(example: World, node: Node, *, whole: bool = False, step: int | None = None) -> Needs:
    """Traces a term.

    Args:
        example: A world at an episode's start.
        whole: Whether the terms inside it count too. Otherwise their values are given.
        step: The step of the episode to trace, where 0 is its start. By default, any later one.
    """
    setup = example.setup
    selected: set[tuple[str, tuple[int, ...]]] = set()
    pixels: list[int] = []
    paths = [inner.path for inner in node.walk()] if whole else [node.path]
    children = {} if whole else {child.path: child for child in node.children}
    arguments = jax.eval_shape(
        lambda: {path: run_term(example.fork(), child) for path, child in children.items()}
    )
    clock = {k: getattr(example.clock, k) for k in ("env_index", "episode", "start_row", "patch")}
    tally = {k: getattr(example.tally, k) for k in ("episode_return", "_sums", "_metric_values")}
    data = {name: jnp.zeros(setup.data_shape(name)) for name in (*setup.kinematic, *setup.forces)}
    terms = {one.path for one in setup.program.walk()}
    flags = {k: v for k, v in example.carries.items() if k not in terms}  # of reached goals
    inputs: dict[Any, Any] = {
        **{("field", name): value for name, value in {**example.sim, **data}.items()},
        **{("model", name): value for name, value in example.model.items()},
        **{("command", name): value for name, value in example.commands.items()},
        Need.ACTION: example.action,
        Need.STEPS: example.tally.length,
        Need.CHANCE: {name: getattr(example.clock, name) for name in ("episode_key", "root_key")},
        Need.VARIANT: {"own_variant": example.variant},
        Need.EPISODE: (clock, tally, example.curricula, example.reward, flags),
        Need.TRAINING_STEPS: {"total_steps": example.clock.total_steps},
        Need.ARGUMENTS: arguments,
        Need.CARRY: {path: example.carries[path] for path in paths if path in example.carries},
    }

    def run(given: dict[Any, Any]) -> Any:
        def group(kind: str) -> dict[str, Any]:
            return {k[1]: v for k, v in given.items() if isinstance(k, tuple) and k[0] == kind}

        clock, tally, curricula, reward, flags = given[Need.EPISODE]
        known, carries = given[Need.ARGUMENTS], given[Need.CARRY]
        counters = given[Need.CHANCE] | given[Need.VARIANT] | given[Need.TRAINING_STEPS]
        length = given[Need.STEPS] if step is None else jnp.int32(step)
        world = _Watched(
            setup,
            {
                "clock": example.clock.replace(**clock, **counters),
                "tally": example.tally._replace(**tally, length=length),
                "sim": {k: v for k, v in group("field").items() if k in data_fields.STATE},
                "data": {k: v for k, v in group("field").items() if k in data},
                "model": group("model"),
                "commands": group("command"),
                "carries": {} if step == 0 else {**carries, **flags},
                "action": given[Need.ACTION],
                "curricula": curricula,
                "numbers": example.numbers,
            },
        )
        world.selected, world.pixels, world.reward = selected, pixels, reward
        world.moment = Moment.START if step == 0 else Moment.STEP
        value = run_term(world, node, known=known)
        return value_of(value), [world.carries[path] for path in carries]

    traced, own = Traced.of(run, inputs), own_fields(setup)
    of_value, of_carry = map(union, traced.sources())
    found = of_value | of_carry if Need.CARRY in of_value or step == 0 else of_value

    def named(kind: str) -> frozenset[str]:
        return frozenset(x[1] for x in found if isinstance(x, tuple) and x[0] == kind)

    others = {x for x in found if isinstance(x, Need)} | {own[x] for x in named("field") & {*own}}
    return Needs(
        fields=named("field").difference(own),
        model=named("model"),
        commands=named("command"),
        others=frozenset(others),
        advances=not traced.passes_on(traced.outputs[1]),
        selected=next(iter(selected)) if len(selected) == 1 else None,
        takes_pictures=bool(pixels),
    )


def value_of(result: Any) -> Any:
    """Returns a term's value, without the start that a command may set."""
    return result.value if isinstance(result, Command) else result
