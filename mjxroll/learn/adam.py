"""`Adam`: the optimiser of PPO and SAC, with gradient clipping."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mjxroll.trajectory import PyTree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adam:
    """Adam's state for one network, with each moment as one flat vector, which needs few kernels.

    The fields are our own, so that a checkpoint does not depend on how optax nests its state.
    """

    count: jax.Array
    mu: jax.Array
    nu: jax.Array
    max_norm: float = dataclasses.field(metadata={"static": True})

    @classmethod
    def create(cls, params: PyTree, max_norm: float) -> "Adam":
        _, new = _adam(max_norm).init(params)
        return cls(new.count, new.mu, new.nu, max_norm)

    def step(self, params: PyTree, grads: PyTree, rate: Any) -> tuple[PyTree, "Adam"]:
        """Returns the new parameters and moments. It skips a gradient that is not finite."""
        old = optax.ScaleByAdamState(count=self.count, mu=self.mu, nu=self.nu)
        direction, (_, new) = _adam(self.max_norm).update(grads, (optax.EmptyState(), old))
        moved = optax.apply_updates(params, optax.tree.scale(-rate, direction))
        finite = jnp.isfinite(optax.tree.norm(grads))
        params, new = optax.tree.where(finite, (moved, new), (params, old))
        return params, Adam(new.count, new.mu, new.nu, self.max_norm)


def _adam(max_norm: float) -> optax.GradientTransformation:
    return optax.flatten(optax.chain(optax.clip_by_global_norm(max_norm), optax.scale_by_adam()))
