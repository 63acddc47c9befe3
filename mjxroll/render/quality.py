"""What each quality setting spends time on."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Quality:
    """Limits on the model's own visual settings; None leaves the model's as they are.

    Attributes:
        samples: OpenGL's multisampling.
        shadow_size: The side of the shadow map. 0 means no shadows, on either renderer.
        shadow_lights: How many lights cast shadows. Each draws the scene twice more.
        reflections: Whether shiny floors mirror the scene, which draws it once more.
        slices: Facets around a sphere or a capsule.
        triangles: Meshes are simplified towards this many for OpenGL, if they keep their shape.
        rays: Rays per pixel of a colour picture, along each side.
    """

    samples: int | None
    shadow_size: int | None
    shadow_lights: int | None
    reflections: bool
    slices: int | None
    triangles: int | None
    rays: float


QUALITIES = {
    "draft": Quality(0, 0, 0, reflections=False, slices=12, triangles=12_000, rays=0.5),
    "default": Quality(0, 1024, 1, reflections=False, slices=20, triangles=60_000, rays=1),
    "high": Quality(None, None, None, reflections=True, slices=None, triangles=None, rays=2),
}
