"""A camera term renders inside the step, and gives the same picture on every back end."""

import jax

from mjxroll.task.term import term
from mjxroll.view.camera.pictures import Mode
from mjxroll.view.view import View


@term
def camera(
    s: View, name: str | int, width: int = 64, height: int = 64, mode: Mode = "rgb"
) -> jax.Array:
    """Returns what one of the model's cameras sees, by the conventions of the `Renderer`.

    The picture has this env's own poses, sizes, colours, lights and camera, and never an overlay.
    An observation group that holds it is a dict of its terms' values. It passes no gradient.

    Args:
        name: The camera's name or id.
        width, height: The image size, in pixels.
        mode: "rgb", "depth" or "segmentation".

    Returns:
        For "rgb", `[height, width, 3]` uint8. For "depth", `[height, width]` metres along the
        optical axis, and the far plane's distance for the background. For "segmentation",
        `[height, width]` int32 geom ids, and -1 for the background.
    """
    return s.camera(name, width, height, mode)
