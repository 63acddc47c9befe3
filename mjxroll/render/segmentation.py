"""The ids in a segmentation: the geoms' own, then one for each flex, then one for each skin."""

import mujoco


def segment_id(model: mujoco.MjModel, shape: mujoco.MjvGeom) -> int:
    """Returns the segmentation id of a shape in MuJoCo's scene, or -1 for a decoration."""
    first = {
        int(mujoco.mjtObj.mjOBJ_GEOM): 0,
        int(mujoco.mjtObj.mjOBJ_FLEX): model.ngeom,
        int(mujoco.mjtObj.mjOBJ_SKIN): model.ngeom + model.nflex,
    }
    return first[shape.objtype] + shape.objid if shape.objtype in first else -1
