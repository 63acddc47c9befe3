"""Shows a `motion` command in videos."""

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import overlay
from mjxroll.task.term import term
from mjxroll.terms.overlays import Color
from mjxroll.terms.tracking.reference import reference
from mjxroll.view.view import View


@term
def draw_motion(s: View, command: str, *, rgba: Color = (0.2, 0.9, 0.4, 0.25)) -> jax.Array:
    """Shows a translucent robot in the clip's pose at this moment, where the clip has it.

    Args:
        command: The name of a `motion` command.
        rgba: Its colour and opacity, each from 0 to 1.

    Returns:
        `[row, 12]` overlay rows.
    """
    motion = reference(s, command)
    roots = np.unique(s.mj_model.body_rootid[list(motion.body_ids)]).tolist()
    return jnp.vstack([overlay.ghost(motion.previous_qpos, jnp.array(rgba), body=x) for x in roots])
