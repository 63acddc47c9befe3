"""The terms of `cue.yaml`, a task that only a policy with memory can solve."""

import jax
import jax.numpy as jnp

import mjxroll as mr


@mr.term
def at_the_start(s: mr.View, x: jax.Array) -> jax.Array:
    return jnp.where(s.steps == 0, jnp.sign(x), 0.0)


@mr.term
def right_at_the_end(s: mr.View, x: jax.Array) -> jax.Array:
    return (s.steps == s.max_steps) & (s.action[0] * x > 0)
