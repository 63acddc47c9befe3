"""What `mj_setConst` derives from masses and geometry, in JAX. MJX itself has nothing for it.

At `qpos0` no joint is displaced, so a few dense products replace MJX's scans over the body tree,
which are slow to trace.
"""

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops.rotations import norm
from mjxroll.physics.body_tree import ancestry
from mjxroll.physics.mjx.added_mass import added_mass
from mjxroll.physics.mjx.library import mjx

_FREE, _BALL, _SLIDE = mjx.JointType.FREE, mjx.JointType.BALL, mjx.JointType.SLIDE
_ONLY_SLIDES = 2  # The value of `body_simple` for a lone body on axis-aligned slides.

Transmissions = tuple[jax.Array, jax.Array, jax.Array]
"""Tendon lengths `[tendon]` and Jacobians `[tendon, dof]`, and moments `[actuator, dof]`."""


@jax.default_matmul_precision("highest")
def constants(m: mjx.Model, transmissions: Transmissions | None = None) -> dict[str, jax.Array]:
    """The derived fields of one env's model, shaped as in `MjModel`.

    Unless it `drives_only_joints`, a model that is not for MJX's JAX implementation needs its
    `transmissions` at `qpos0`.
    """
    above = ancestry(m.body_parentid)
    pos, rotation = _body_frames(m)
    linear, angular = _jacobians(m, above, pos, rotation)

    dof_armature, tendon_armature = _armatures(m)
    principal = jnp.einsum("bji,bvj->bvi", rotation @ _matrices(m.body_iquat), angular)
    inertia = (
        jnp.einsum("bvi,b,bwi->vw", linear, m.body_mass, linear)
        + jnp.einsum("bvi,bi,bwi->vw", principal, m.body_inertia, principal)
        + jnp.diag(dof_armature)
    )
    tendon_length, tendon_jacobian, moment = transmissions or _transmissions(m)
    # MuJoCo keeps a tendon's armature only where the tree's inertia has entries.
    chained = ancestry(m.dof_parentid)
    coupling = jnp.einsum("tv,t,tw->vw", tendon_jacobian, tendon_armature, tendon_jacobian)
    factor = jax.scipy.linalg.cho_factor(inertia + coupling * (chained | chained.T))
    inverse = jax.scipy.linalg.cho_solve(factor, jnp.eye(m.nv, dtype=inertia.dtype))

    rbound, aabb = _bounds(m)
    return {
        "body_subtreemass": m.body_mass @ above,
        "body_invweight0": _body_weights(m, inverse, linear, angular),
        "dof_invweight0": _dof_weights(m, inverse),
        "dof_M0": jnp.diag(inertia),
        "tendon_length0": tendon_length,
        "tendon_invweight0": jnp.sum(tendon_jacobian @ inverse * tendon_jacobian, axis=1),
        "actuator_acc0": norm(moment @ inverse),
        "geom_rbound": rbound,
        "geom_aabb": aabb,
        "geom_fluid": _fluid(m),
        **_camera_offsets(m, above, pos, rotation),
    }


def drives_only_joints(m: mjx.Model) -> bool:
    """Whether there are no tendons, and every actuator is on a joint."""
    return not m.ntendon and bool((m.actuator_trntype == mjx.TrnType.JOINT).all())


def _matrices(quat: jax.Array) -> jax.Array:
    """`[n, 3, 3]` from `[n, 4]`."""
    quat = quat / norm(quat)[:, None]
    w, vector = quat[:, 0, None, None], quat[:, 1:]
    skew = jnp.cross(jnp.eye(3, dtype=quat.dtype), vector[:, None])
    return jnp.eye(3, dtype=quat.dtype) + 2 * (w * skew + skew @ skew)


def _body_frames(m: mjx.Model) -> tuple[jax.Array, jax.Array]:
    """Each body's world position and rotation at `qpos0`."""
    pos, quat = m.body_pos, m.body_quat
    if (free := m.jnt_type == _FREE).any():
        pose = m.qpos0[m.jnt_qposadr[free, None] + np.arange(7)]
        pos = pos.at[m.jnt_bodyid[free]].set(pose[:, :3])
        quat = quat.at[m.jnt_bodyid[free]].set(pose[:, 3:])
    rotation, base = _matrices(quat), m.body_parentid
    # Each round doubles how far up the tree a frame is known.
    while base.any():
        pos = pos[base] + jnp.einsum("bij,bj->bi", rotation[base], pos)
        rotation, base = rotation[base] @ rotation, base[base]
    return pos, rotation


def _dof_offsets(m: mjx.Model) -> np.ndarray:
    """Which of its joint's degrees of freedom each one is."""
    return np.arange(m.nv) - m.jnt_dofadr[m.dof_jntid]


def _jacobians(
    m: mjx.Model, above: np.ndarray, pos: jax.Array, rotation: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`[body, dof, 3]`: the linear and angular velocity of each centre of mass, per unit qvel."""
    kind, offset, body = m.jnt_type[m.dof_jntid], _dof_offsets(m), m.dof_bodyid
    in_world = ((kind == _FREE) & (offset < 3))[:, None]
    slides = in_world | (kind == _SLIDE)[:, None]
    unit = np.eye(3, dtype=pos.dtype)[offset % 3]
    local = jnp.where((kind <= _BALL)[:, None], unit, m.jnt_axis[m.dof_jntid])
    axis = jnp.where(in_world, unit, jnp.einsum("vij,vj->vi", rotation[body], local))
    anchor = pos[body] + jnp.einsum("vij,vj->vi", rotation[body], m.jnt_pos[m.dof_jntid])
    centre = pos + jnp.einsum("bij,bj->bi", rotation, m.body_ipos)
    moves = above[:, body, None]
    linear = jnp.where(slides, axis, jnp.cross(axis, centre[:, None] - anchor))
    return jnp.where(moves, linear, 0), jnp.where(moves & ~slides, axis, 0)


def _armatures(m: mjx.Model) -> tuple[jax.Array, jax.Array]:
    """Of each degree of freedom and tendon, with the reflected inertia of the actuators on it."""
    # MJX's JAX implementation has no actuator armature, and refuses a model with any.
    own = getattr(m._impl, "actuator_armature", None)
    if own is None:
        return m.dof_armature, m.tendon_armature
    reflected = own * m.actuator_gear[:, 0] ** 2
    kind, target = m.actuator_trntype[:, None], m.actuator_trnid[:, :1]
    on_joint = (kind == mjx.TrnType.JOINT) | (kind == mjx.TrnType.JOINTINPARENT)
    on_tendon = (kind == mjx.TrnType.TENDON) & (target == np.arange(m.ntendon))
    return (
        m.dof_armature + reflected @ (on_joint & (target == m.dof_jntid)),
        m.tendon_armature + reflected @ on_tendon,
    )


def _camera_offsets(
    m: mjx.Model, above: np.ndarray, pos: jax.Array, rotation: jax.Array
) -> dict[str, jax.Array]:
    """Each camera's pose relative to its body and to a centre of mass, along the world's axes."""
    body = m.cam_bodyid
    tracked = np.where(m.cam_targetbodyid < 0, body, m.cam_targetbodyid)
    centres = pos + jnp.einsum("bij,bj->bi", rotation, m.body_ipos)
    masses = m.body_mass * above[:, tracked].T
    total = masses.sum(axis=1, keepdims=True)
    centre = jnp.where(
        total > 0, masses @ centres / jnp.where(total > 0, total, 1), centres[tracked]
    )
    offset = jnp.einsum("cij,cj->ci", rotation[body], m.cam_pos)
    return {
        "cam_pos0": offset,
        "cam_poscom0": pos[body] + offset - centre,
        "cam_mat0": (rotation[body] @ _matrices(m.cam_quat)).reshape(-1, 9),
    }


def _fluid(m: mjx.Model) -> jax.Array:
    """`geom_fluid`, with the added mass and inertia of the ellipsoid that stands for each geom."""
    x, y, _ = m.geom_size.T
    shapes, axes = mjx.GeomType, m.geom_size
    for shape, semi_axes in (
        (shapes.SPHERE, (x, x, x)),
        (shapes.CAPSULE, (x, x, x + y)),
        (shapes.CYLINDER, (x, x, y)),
    ):
        axes = jnp.where((m.geom_type == shape)[:, None], jnp.stack(semi_axes, axis=1), axes)
    fluid = jnp.asarray(m.geom_fluid)
    is_ellipsoid = fluid[:, :1] > 0
    added = jax.vmap(added_mass)(jnp.where(is_ellipsoid, axes, 1))
    return fluid.at[:, 6:].set(jnp.where(is_ellipsoid, added, fluid[:, 6:]))


def _transmissions(m: mjx.Model) -> Transmissions:
    if not drives_only_joints(m):
        d = mjx.make_data(m, impl="jax").replace(qpos=m.qpos0)
        for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.transmission):
            d = stage(m, d)
        return d.ten_length, d._impl.ten_J, d._impl.actuator_moment
    drives = m.actuator_trnid[:, :1] == m.dof_jntid
    moment = jnp.where(drives, m.actuator_gear[:, _dof_offsets(m)], 0)
    return jnp.zeros(0, moment.dtype), jnp.zeros((0, m.nv), moment.dtype), moment


def _body_weights(
    m: mjx.Model, inverse: jax.Array, linear: jax.Array, angular: jax.Array
) -> jax.Array:
    jacobians = jnp.stack([linear, angular], axis=1)
    weights = jnp.einsum("bkvi,vw,bkwi->bk", jacobians, inverse, jacobians) / 3
    if (lone := np.flatnonzero(m.body_simple == _ONLY_SLIDES)).size:
        weights = weights.at[lone].set(np.array([1, 0]) / m.body_mass[lone, None])
    return weights


def _dof_weights(m: mjx.Model, inverse: jax.Array) -> jax.Array:
    # The three translations or rotations of a free or ball joint share their mean.
    group = 2 * m.dof_jntid + _dof_offsets(m) // 3
    together = group[:, None] == group
    weights = together @ jnp.diag(inverse) / together.sum(axis=1)
    if (lone := np.flatnonzero(m.body_simple[m.dof_bodyid] == _ONLY_SLIDES)).size:
        weights = weights.at[lone].set(1 / m.body_mass[m.dof_bodyid[lone]])
    return weights


def _bounds(m: mjx.Model) -> tuple[jax.Array, jax.Array]:
    """Bounding radii and boxes. Planes, meshes and height fields keep their own."""
    shapes = mjx.GeomType
    x, y, z = m.geom_size.T
    rbound, aabb = jnp.asarray(m.geom_rbound), jnp.reshape(m.geom_aabb, (m.ngeom, 6))
    for shape, radius, half_sizes in (
        (shapes.SPHERE, x, (x, x, x)),
        (shapes.CAPSULE, x + y, (x, x, x + y)),
        (shapes.CYLINDER, norm(m.geom_size[:, :2]), (x, x, y)),
        (shapes.ELLIPSOID, m.geom_size.max(axis=1), (x, y, z)),
        (shapes.BOX, norm(m.geom_size), (x, y, z)),
    ):
        if (chosen := m.geom_type == shape).any():
            rbound = jnp.where(chosen, radius, rbound)
            box = jnp.pad(jnp.stack(half_sizes, axis=1), ((0, 0), (3, 0)))
            aabb = jnp.where(chosen[:, None], box, aabb)
    return rbound, aabb
