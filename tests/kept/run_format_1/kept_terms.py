import jax.numpy as jnp

import mjxroll as mr


@mr.term
def near(s, carry, std: float = 1.0):
    error = jnp.linalg.norm(s.qpos - s.commands["goal"][:2])
    last = error if carry is None else carry
    return jnp.exp(-error / std) + last - error, error


@mr.term
def place(s):
    return s.bodies("puck").xpos[0, :2]
