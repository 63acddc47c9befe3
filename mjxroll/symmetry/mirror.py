"""`Mirror`: the mirror images of an env's states, observations and actions."""

import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.typing import ArrayLike

from mjxroll.env.env import Env
from mjxroll.scene.names import names_of
from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.symmetry import permutation, sampled_worlds
from mjxroll.symmetry.model_mirror import Asymmetric, ModelMirror
from mjxroll.symmetry.permutation import SignedPermutation
from mjxroll.task.mirror_settings import MirrorSettings
from mjxroll.task.setup import Setup, read_only
from mjxroll.trajectory import PyTree

MAX_ENTRIES = 4_000
_KINDS = ("joint", "body", "geom", "site", "actuator")
_HOW_TO_SAY = (
    "If it is a goal, a clock or another value that the state does not decide, say how it mirrors: "
    "wrap it in `mirrors_as`, or give a term of your own `@term(mirror=...)`."
)


class Mirror:
    """The left-right mirror image of an env's states, observations and actions.

    It pairs the model's joints and bodies by their places, and checks that mirrored states have
    mirrored accelerations. It then runs the task's terms on random states and on their mirror
    images, to find where each entry of an observation or action goes. The task's `mirror` settings
    can name the axis and the pairs. All of its methods work under `jit`, on any leading axes.

    Args:
        env: The env.

    Attributes:
        axis: The world's axis that changes sign, "x" or "y".
        flip: `[3]`, the signs by which a position or a linear velocity in the world frame changes.
            For an angular velocity, they are `-flip`.
        base_flip: The same in the frame of the first free body, or `flip` if there is none.
        pairs: "joint", "body", "geom", "site" or "actuator" -> each name -> its partner's name.

    Raises:
        InputError: If the model, an action term or an observation does not mirror. It names which.
    """

    def __init__(self, env: Env) -> None:
        if not isinstance(env, Env):
            raise InputError(f"Mirror takes an Env, not {type(env).__name__}. Use mjxroll.make.")
        self._setup, self._spec = env._setup, env.observation_spec
        self._model = _model_mirror(self._setup)
        self._groups: dict[str, SignedPermutation] = {}
        self.axis, self.flip = self._model.axis, read_only(self._model.flip.copy())
        self.base_flip = read_only(self._model.base_flip)
        self.pairs = {kind: self._named_pairs(kind) for kind in _KINDS}

    @classmethod
    def _of(cls, env: Env) -> "Mirror":
        """Returns the env's own mirror, since finding one takes seconds."""
        return env._programs.get("mirror", lambda: cls(env))

    def qpos(self, qpos: ArrayLike) -> jax.Array:
        """Returns the mirror image of `[..., nq]` positions."""
        return _product("qpos", qpos, self._model.qpos.matrix)

    def qvel(self, qvel: ArrayLike) -> jax.Array:
        """Returns the mirror image of `[..., nv]` velocities."""
        return _product("qvel", qvel, self._model.qvel.matrix)

    def action(self, action: ArrayLike) -> jax.Array:
        """Returns the mirror image of `[..., action_size]` actions."""
        return self._of_action(_checked("action", action, self._setup.action_size))

    def obs(self, obs: Mapping[str, PyTree]) -> dict[str, PyTree]:
        """Returns the mirror image of observations: a state's `obs`, or some of its groups."""
        if not isinstance(obs, Mapping):
            raise InputError("Mirror.obs takes a dict of groups, such as {'policy': array}.")
        return {group: self._mirrored_group(group, value) for group, value in obs.items()}

    def __repr__(self) -> str:
        return f"Mirror({self._setup.task.name or 'task'}, axis={self.axis!r})"

    def _mirrored_group(self, group: str, value: PyTree) -> PyTree:
        if group not in self._spec:
            raise InputError(
                f"The task has no observation group {group!r}. {suggest(group, self._spec)}"
            )
        (leaves, structure), specs = jax.tree.flatten(value), jax.tree.leaves(self._spec[group])
        batch = jnp.shape(leaves[0])[: jnp.ndim(leaves[0]) - specs[0].ndim] if leaves else ()
        if [jnp.shape(leaf) for leaf in leaves] != [batch + spec.shape for spec in specs]:
            raise InputError(
                f"The group {group!r} has shapes {jax.tree.map(jnp.shape, value)}. Give arrays "
                f"that end in {', '.join(str(spec.shape) for spec in specs)}."
            )
        pairs = list(zip(leaves, specs, strict=True))
        flat = jnp.concatenate([jnp.reshape(x, (*batch, spec.size)) for x, spec in pairs], axis=-1)
        ends = np.cumsum([spec.size for spec in specs])[:-1]
        parts = jnp.split(self._of_group(group)(flat), ends, axis=-1)
        mirrored = (
            part.reshape(batch + spec.shape).astype(spec.dtype)
            for part, spec in zip(parts, specs, strict=True)
        )
        return jax.tree.unflatten(structure, mirrored)

    def _named_pairs(self, kind: str) -> dict[str, str]:
        names = names_of(self._model.model, kind)
        pairs = zip(names, self._model.partners[kind], strict=True)
        return {name: names[i] for name, i in pairs if name and i >= 0 and names[i]}

    @functools.cached_property
    def _samples(self) -> tuple[sampled_worlds.Sample, sampled_worlds.Sample]:
        return sampled_worlds.sample_pairs(self._setup, self._model)

    @functools.cached_property
    def _of_action(self) -> SignedPermutation:
        with jax.core.eval_context():  # it may be asked for under `jit`
            return _fit_action(self._setup, self._model, self._samples)

    def _of_group(self, group: str) -> SignedPermutation:
        """Returns how a group mirrors, as one flat array."""
        if group not in self._groups:
            with jax.core.eval_context():
                self._groups[group] = self._fit_group(group)
        return self._groups[group]

    def _fit_group(self, group: str) -> SignedPermutation:
        setup, nodes = self._setup, self._setup.program.observations[group]
        if group in setup.images:
            raise InputError(
                f"observations.{group} has the image {setup.images[group][0]!r}, which cannot be "
                "mirrored. Use a group with no camera."
            )
        if (size := sum(x.size for x in jax.tree.leaves(self._spec[group]))) > MAX_ENTRIES:
            raise InputError(
                f"observations.{group} has {size:,} entries, and a mirror is limited to "
                f"{MAX_ENTRIES:,}. Use a smaller group."
            )
        sides = sampled_worlds.observations(setup, group, self._samples, self)
        order = sorted(nodes) if setup.is_dict(group) else list(nodes)
        own, image = (np.hstack([_flat(side[name]) for name in order]) for side in sides)
        owners = np.repeat(order, [_flat(sides[0][name]).shape[1] for name in order])

        def entries(where: np.ndarray) -> str:
            return "; ".join(
                f"{nodes[name].where}{np.flatnonzero(where[owners == name]).tolist()!s:.80}"
                for name in dict.fromkeys(owners[where].tolist())
            )

        if (is_broken := ~np.isfinite(own + image).all(axis=0)).any():
            raise InputError(
                f"Cannot mirror {entries(is_broken)}: it is not finite in some random states."
            )
        found, error = permutation.fit(own, image)
        if (unfit := ~(error <= self._model.tolerance)).any():
            raise InputError(
                f"Cannot mirror {entries(unfit)}: in the mirror image, that equals no entry of the "
                f"group, or its negative. If it reads one side, add the other. {_HOW_TO_SAY}"
            )
        if (is_fixed := permutation.is_constant(own)).any():
            warnings.warn(
                f"{entries(is_fixed)} did not vary in random states, so it is taken to be a "
                f"constant in the mirror image too. {_HOW_TO_SAY}",
                stacklevel=2,
            )
        return found


def _model_mirror(setup: Setup) -> ModelMirror:
    """Returns the mirror along the task's axis, or else the first that changes the controls."""
    where, model = setup.task._where("mirror"), setup.compiled.model
    settings, reasons = MirrorSettings.of(setup.task.mirror), []
    names = [name for kind in _KINDS for name in names_of(model, kind)]
    for text in (text for pair in settings.pairs.items() for text in pair):
        if not any(text in name for name in names):
            raise InputError(f"{where}: no name in the model has {text!r} in it. Correct `pairs`.")
    for axis in settings.axis or "yx":
        try:
            found = ModelMirror(model, axis, settings.pairs, settings.tolerance)
        except Asymmetric as error:
            reasons.append(f"Along {axis}, {error}.")
            continue
        if settings.axis or found.moves_controls:
            return found
        reasons.append(f"Along {axis}, every control is its own mirror image.")
    raise InputError(
        f"The model is not symmetric. {' '.join(reasons)} If it nearly is, give the task's "
        "`mirror` the `pairs` of names, such as {left: right}, or a larger `tolerance`."
    )


def _fit_action(setup: Setup, model: ModelMirror, samples: Any) -> SignedPermutation:
    """Pairs the action's entries by their effects at rest, and checks that in random states."""
    size, neutral = setup.action_size, setup.action("neutral")
    nudges = np.diag(sampled_worlds.action_reach(setup) / np.where(setup.action("bins"), 1, 10))
    rest = sampled_worlds.at_rest(setup, model, samples[0])
    batch = jax.tree.map(lambda x: np.broadcast_to(x, (2 * size, *np.shape(x))), rest)
    effects = sampled_worlds.effects(setup)
    found = effects(batch | {"action": neutral + np.vstack([nudges, -nudges])})
    change = {name: value[:size] - value[size:] for name, value in found.items()}
    own, image = (_unit_rows(_flat(x)) for x in (change, model.state(change)))
    alike = own @ image.T
    everyone, source = scipy.optimize.linear_sum_assignment(
        np.abs(alike) + 1e-9 * np.eye(size), True
    )
    sign = np.where(alike[everyone, source] < 0, -1, 1)
    # A bin's index mirrors about the middle one, and anything else about 0.
    middle = np.where(setup.action("bins"), neutral, 0)
    action = SignedPermutation.of(source, sign, middle - sign * middle[source])

    actions = sampled_worlds.random_actions(setup)
    mirrored = np.asarray(action(actions))
    wanted = _flat(model.state(effects(samples[0] | {"action": actions})))
    got = _flat(effects(samples[1] | {"action": mirrored}))
    deviation = np.abs(wanted - wanted.mean(axis=0)).mean(axis=0)
    is_off = ~(np.abs(got - wanted).mean(axis=0) <= model.tolerance * deviation + 1e-5)
    unfit = (own[:, is_off] != 0).any(axis=1) | (source[source] != everyone)
    unfit |= np.abs(alike[everyone, source]) < 0.9
    if unfit.any() or is_off.any():
        labels = [f"{path}[{x}]" for (path, _), claim in setup.claims.items() for x in claim.names]
        raise InputError(
            f"Cannot mirror {listing(np.array(labels)[unfit].tolist()) or 'the action'}: no entry "
            "of the action has the mirrored effect. Give both sides the same action terms, with "
            "mirrored scales, offsets, limits and default poses."
        )
    return action


def _flat(tree: Any) -> np.ndarray:
    """Returns a pytree of `[sample, ...]` arrays as one `[sample, entry]` array."""
    leaves = jax.tree.leaves(tree)
    return np.hstack([np.reshape(x, (len(x), math.prod(x.shape[1:]))) for x in leaves], dtype=float)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _checked(name: str, value: ArrayLike, size: int) -> jax.Array:
    array = jnp.asarray(value, float)
    if array.shape[-1:] != (size,):
        raise InputError(f"Mirror.{name} was given shape {array.shape}. Give shape [..., {size}].")
    return array


def _product(name: str, value: ArrayLike, matrix: np.ndarray) -> jax.Array:
    return jnp.matmul(_checked(name, value, len(matrix)), matrix.T, precision="highest")
