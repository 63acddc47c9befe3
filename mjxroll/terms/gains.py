"""Randomises actuator gains."""

import jax.numpy as jnp

from mjxroll.task import draws
from mjxroll.task.names import Pattern
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.task.view import View
from mjxroll.terms.kinds import Bounds, Distribution, draw
from mjxroll.terms.randomization import check_bounds


@term(when="reset", check=check_bounds)
def randomize_gains(
    s: View,
    actuators: Pattern = ".*",
    *,
    kp: Bounds = (1.0, 1.0),
    kv: Bounds = (1.0, 1.0),
    distribution: Distribution = "uniform",
    shared: bool = False,
) -> Patch:
    """Factors on servos' `kp` and `kv`; `kp` also scales a plain motor's strength."""
    chosen, keys = s.actuators(actuators), draws.split(s.key)
    shape = (1 if shared else len(chosen),)
    stiffer, damper = draw(keys[0], kp, shape, distribution), draw(keys[1], kv, shape, distribution)
    gain, bias = chosen.nominal("gainprm"), chosen.nominal("biasprm")
    is_velocity_servo = (bias[:, 1] == 0) & (bias[:, 2] == -gain[:, 0])
    return chosen.set(
        gainprm=gain.at[:, 0].multiply(jnp.where(is_velocity_servo, damper, stiffer)),
        biasprm=bias.at[:, 1].multiply(stiffer).at[:, 2].multiply(damper),
    )
