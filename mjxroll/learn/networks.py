"""The network protocol, and the built-in networks: an MLP, with or without a recurrent layer."""

import dataclasses
import functools
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

from mjxroll.learn.encoder import Encoded, EncodedRecurrent, Encoder
from mjxroll.learn.inputs import ObservationGroup
from mjxroll.learn.recurrence import carry_size, initial_carry, is_recurrent, step
from mjxroll.learn.settings import evaluated, is_plain
from mjxroll.support.arguments import convert
from mjxroll.support.errors import InputError, check_count, listing, suggest
from mjxroll.support.settings import located
from mjxroll.task.term_modules import import_reference, reference_to
from mjxroll.trajectory import PyTree

Activation = Literal["tanh", "relu", "elu", "silu"]
NetworkChoice = str | Mapping[str, Any] | Callable[..., Any]
"""A network's name or code; or a mapping with that under "network", and its own arguments."""
Child = Callable[[], nn.Module]

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "elu": nn.elu,
    "silu": nn.silu,
}
_CELLS = {"gru": nn.GRUCell, "lstm": nn.OptimizedLSTMCell}
_OFFERED = ("hidden", "activation", "layer_norm", "memory_size")
BUILT_IN = ("mlp", *_CELLS)
CONV_CHANNELS = (16, 32, 32)
NO_ARGUMENTS: Mapping[str, Any] = FrozenDict()


class Network(Protocol):
    """What a network of your own must be: a `flax.linen.Module`, which has `init` and `apply`.

    Give its class, or a function that returns one. That is called with `outputs`, the size of the
    result, and with those of the settings `hidden`, `activation`, `layer_norm` and `memory_size`
    that it names as arguments. To give it others, write `{"network": Net, "depth": 4}`. The input
    `x` is `[..., inputs]`, normalised. Each image in it has become 128 features, unless
    `conv_channels` is empty.

    A feed-forward network is `__call__(x) -> y`. A recurrent one has `initial_carry`, and is
    `__call__(carry, x) -> (carry, y)`, like Flax's cells. Its only variables are its `params`.
    """

    def init(self, key: jax.Array, /, *arguments: Any) -> PyTree:
        """Returns new weights. Flax provides it."""

    def apply(self, params: PyTree, /, *arguments: Any) -> Any:
        """Calls the network with these weights. Flax provides it."""

    def initial_carry(self) -> PyTree:
        """Returns one env's memory at the start of an episode, as float arrays. It is optional."""


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: Activation
    last_gain: float = 1.0
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        gain = 1.0 if self.activation == "tanh" else math.sqrt(2)
        for index, width in enumerate(self.hidden):
            x = _dense(width, gain, index)(x)
            x = nn.LayerNorm(name=f"norm_{index}")(x) if self.layer_norm else x
            x = _ACTIVATIONS[self.activation](x)
        return _dense(self.outputs, self.last_gain, len(self.hidden))(x)


class Recurrent(nn.Module):
    """A GRU or LSTM layer, then an MLP. That sees the input too, so it learns as fast at first."""

    cell: str
    size: int
    head: MLP

    def initial_carry(self) -> PyTree:
        return (jnp.zeros(self.size),) * 2 if self.cell == "lstm" else jnp.zeros(self.size)

    @nn.compact
    def __call__(self, carry: PyTree, x: jax.Array) -> tuple[PyTree, jax.Array]:
        carry, remembered = _CELLS[self.cell](self.size, name=self.cell)(carry, x)
        return carry, self.head(jnp.concatenate([x, remembered], axis=-1))


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """The settings that choose a network, whatever its outputs are.

    Attributes:
        group: What the network sees. Its images pass through an encoder with `conv_channels`.
        arguments: Those that only a user's own network takes.
    """

    network: str | Callable[..., Any]
    hidden: tuple[int, ...]
    activation: Activation
    layer_norm: bool
    memory_size: int
    conv_channels: tuple[int, ...] = CONV_CHANNELS
    group: ObservationGroup | None = None
    arguments: Mapping[str, Any] = NO_ARGUMENTS

    @classmethod
    def checked(
        cls, where: str, group: ObservationGroup, network: NetworkChoice, **given: Any
    ) -> "Blueprint":
        values: dict[str, Any] = {"group": group}
        kinds = typing.get_type_hints(cls)
        for name, value in given.items():
            with located(f"{where}: {name}"):
                values[name] = convert(kinds[name], value)
                if name in ("hidden", "memory_size", "conv_channels"):
                    for size in np.ravel(values[name]).tolist():
                        check_count("A layer's width", size)
        with located(f"{where}: network"):
            network = network_named(network)
        return cls(code_of(network), **values, arguments=_arguments_of(network))

    def child(self, outputs: int, last_gain: float = 1.0, suffix: str = "") -> Child:
        """Returns a function that adds the network to the Flax module that calls it.

        The name that it gives is part of each weight's path in a checkpoint.
        """
        name = ("mlp" if self.network == "mlp" else "network") + suffix
        return functools.partial(self.build(outputs, last_gain).copy, name=name)

    def build(self, outputs: int, last_gain: float = 1.0) -> nn.Module:
        network = self._after_encoder(outputs, last_gain)
        if not (self.group and self.group.images and self.conv_channels):
            return network
        kind = EncodedRecurrent if is_recurrent(network) else Encoded
        return kind(Encoder(self.group, self.conv_channels), network)

    def _after_encoder(self, outputs: int, last_gain: float) -> nn.Module:
        if isinstance(self.network, str):
            layers = self.hidden, outputs, self.activation, last_gain, self.layer_norm
            if self.network == "mlp":
                return MLP(*layers)
            return Recurrent(self.network, self.memory_size, MLP(*layers))
        takes = inspect.signature(self.network).parameters
        offered = {name: getattr(self, name) for name in _OFFERED if name in takes}
        try:
            module = self.network(outputs=outputs, **offered, **self.arguments)
        except TypeError as error:
            raise InputError(
                f"Cannot create the network {reference_to(self.network)}: {error}. It must take "
                "`outputs`, and may take hidden, activation, layer_norm and memory_size. Give any "
                "other argument a default, or a value: {network: module:name, argument: value}."
            ) from error
        if not isinstance(module, nn.Module):
            raise InputError(
                f"The network {reference_to(self.network)} is a {type(module).__name__}. Give a "
                "flax.linen.Module."
            )
        return module

    def check(self, inputs: int, outputs: int) -> None:
        """Raises unless a user's network follows the protocol, on any number of batch axes."""
        if isinstance(self.network, str):
            return
        module, name = self.build(outputs), reference_to(self.network)

        def trial(batch: tuple[int, ...]) -> Any:
            x, start = jnp.zeros((*batch, inputs)), initial_carry(module)
            carry = jnp.broadcast_to(start, (*batch, len(start)))
            variables = module.init(jax.random.key(0), x, carry, method=step)
            return module.apply(variables, x, carry, method=step), variables

        for batch in (), (2, 3):
            try:
                (y, carry), variables = jax.eval_shape(lambda batch=batch: trial(batch))
            except Exception as error:
                call = "(carry, x) -> (carry, y)" if is_recurrent(module) else "(x) -> y"
                raise InputError(
                    f"The network {name} raised {type(error).__name__} on an input of shape "
                    f"{[*batch, inputs]}: {str(error).strip().partition(chr(10))[0]} It must be "
                    f"`__call__{call}`, for any leading axes, with no dropout. A recurrent network "
                    "needs `initial_carry`."
                ) from error
            if others := variables.keys() - {"params"}:
                raise InputError(
                    f"The network {name} has the variables {listing(others)}, which a learner "
                    "would not update. Use only `params`: LayerNorm, for example, not BatchNorm."
                )
            if getattr(y, "shape", None) != (*batch, outputs):
                raise InputError(
                    f"The network {name} returned {jax.tree.map(lambda x: list(x.shape), y)} for "
                    f"an input of shape {[*batch, inputs]}. Return one array, {[*batch, outputs]}: "
                    "the last axis has the size `outputs`."
                )
            if carry.shape != (*batch, carry_size(module)):
                raise InputError(
                    f"The network {name} changes the shape of its carry. Return one that is like "
                    "`initial_carry()`, with the input's leading axes."
                )


def network_named(choice: Any) -> NetworkChoice:
    """Checks a choice, and returns it hashable, with any "module:name" imported."""
    if isinstance(choice, Mapping):
        if "network" not in choice:
            raise InputError("It names no network. Write {network: module:name, argument: value}.")
        network, given = network_named(choice["network"]), _arguments_of(choice)
        arguments = {name: _checked_argument(network, name, given[name]) for name in given}
        return frozen({"network": network, **arguments}) if arguments else network
    if isinstance(choice, str) and ":" in choice:
        choice = import_reference(choice, [Path.cwd()])
    if isinstance(choice, str) and choice not in BUILT_IN:
        raise InputError(
            f"There is no network {choice!r}. {suggest(choice, BUILT_IN)} One of your own is "
            "written module:name."
        )
    if not isinstance(choice, str) and not (inspect.isclass(choice) or inspect.isfunction(choice)):
        raise InputError(
            f"A {type(choice).__name__} object is not valid here. Give a Flax module's class, or a "
            "function that returns a module."
        )
    return choice


def code_of(choice: Any) -> Any:
    """Returns a network's name or code, without its arguments."""
    return choice.get("network") if isinstance(choice, Mapping) else choice


def frozen(value: Any) -> Any:
    """Returns plain values in a hashable form, since a network is static under `jit`."""
    if isinstance(value, Mapping):
        return FrozenDict({key: frozen(item) for key, item in value.items()})
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def _arguments_of(choice: NetworkChoice) -> Mapping[str, Any]:
    given = choice if isinstance(choice, Mapping) else {}
    return frozen({name: value for name, value in given.items() if name != "network"})


def _checked_argument(network: Any, name: str, value: Any) -> Any:
    """Returns an argument converted to its annotation, as a term's is."""
    if not callable(network) or name in ("outputs", *_OFFERED):
        raise InputError(
            f"{name!r} is not valid here. Only a network of your own takes arguments, and the "
            f"learner gives it `outputs` and its own settings {listing(_OFFERED)}."
        )
    takes = inspect.signature(network).parameters
    own = [x for x in takes if x not in ("outputs", *_OFFERED, "parent", "name")]
    given = value
    if name in own:
        with located(name):
            value = convert(evaluated(takes[name].annotation, network), value)
    elif not any(each.kind is each.VAR_KEYWORD for each in takes.values()):
        raise InputError(f"{reference_to(network)} has no argument {name!r}. {suggest(name, own)}")
    if not is_plain((given, value)):  # converting would turn keys into text
        raise InputError(
            f"{name} has a value that a run cannot store. Give numbers, text, or lists or mappings "
            "of those, with text as keys."
        )
    return value


def _dense(width: int, gain: float, index: int) -> nn.Dense:
    init = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    return nn.Dense(width, kernel_init=init, name=f"layer_{index}")
