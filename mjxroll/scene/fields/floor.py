"""The scene field `floor`: a ground plane, a light and a sky."""

import mujoco

from mjxroll.scene.fields.parts import attach
from mjxroll.support.errors import InputError


def add_floor(spec: mujoco.MjSpec) -> None:
    """Adds a chequered plane called `floor`, a light, and a sky if there is none."""
    if any(geom.name == "floor" for geom in spec.geoms):
        raise InputError("The model already has a geom called 'floor'. Leave `floor` out.")
    textures, builtin = mujoco.mjtTexture, mujoco.mjtBuiltin
    if not any(texture.type == textures.mjTEXTURE_SKYBOX for texture in spec.textures):
        spec.add_texture(
            name="mjxroll/sky", type=textures.mjTEXTURE_SKYBOX, builtin=builtin.mjBUILTIN_GRADIENT,
            rgb1=[0.45, 0.62, 0.85], rgb2=[0.95, 0.96, 0.98], width=64, height=384,
        )  # fmt: skip
    spec.add_texture(
        name="mjxroll/floor", type=textures.mjTEXTURE_2D, builtin=builtin.mjBUILTIN_CHECKER,
        rgb1=[0.56, 0.6, 0.66], rgb2=[0.47, 0.51, 0.58], width=256, height=256,
    )  # fmt: skip
    material = spec.add_material(name="mjxroll/floor", texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "mjxroll/floor"
    # Attached from a separate spec, so that the floor does not inherit the model's geom defaults.
    ground = mujoco.MjSpec()
    ground.option = spec.option
    ground.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.5])
    ground.worldbody.add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, pos=[0, -1, 3], dir=[0.2, 0.4, -1]
    )
    attach(spec, ground, "", [0, 0, 0], [1, 0, 0, 0], site=None)
    spec.geom("floor").material = material.name
