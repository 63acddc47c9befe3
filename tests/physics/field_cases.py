"""What becomes of each of MuJoCo's float model fields, and the models on which that is shown."""

import dataclasses
import functools

import mujoco
import numpy as np
from mujoco.batch import MODEL_FIELDS

from mjxroll import terms as T
from mjxroll.physics.model_fields import nominal

FLOAT_FIELDS = sorted(
    field
    for field in MODEL_FIELDS
    if nominal(mujoco.MjModel.from_xml_string("<mujoco/>"), field).dtype.kind == "f"
)


def robot(backend):
    """A model in which every limit, spring and contact is at work from the first step.

    It writes out all that the compiler would derive: inertias, kv, spring lengths and strokes.
    """

    def unless_mjx(text):
        return "" if backend == "mjx" else text

    def inertial(mass, pos="0 0 0"):
        return f'<inertial pos="{pos}" mass="{mass}" diaginertia=".004 .005 .006"/>'

    return f"""
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.004" cone="elliptic" density="50" viscosity="0.3" wind="1 0 0"/>
  <size nuser_body="1" nuser_jnt="1" nuser_geom="1" nuser_site="1" nuser_cam="1" nuser_tendon="1"
        nuser_actuator="1" nuser_sensor="1"/>
  <custom>
    <numeric name="n" data="1 2"/><tuple name="t"><element objtype="body" objname="ball"/></tuple>
  </custom>
  <default><geom contype="0" conaffinity="0"/></default>
  <asset>
    <texture name="checks" type="2d" builtin="checker" rgb2="0 0 0" width="8" height="8"/>
    <material name="paint" texture="checks" metallic=".5" roughness=".5"/>
  </asset>
  <worldbody>
    <geom name="floor" type="plane" size="3 3 1" conaffinity="1" material="paint"/>
    <site name="hook" pos="1.7 0 1.3"/>
    <geom name="pulley" size=".1" pos="1.9 0 1.2"/>
    <body name="post" pos="-.21 0 .1"><geom name="post" size=".1" conaffinity="1"/></body>
    <body name="ball" pos="0 0 .098">
      <freejoint name="ball"/>{inertial(1)}
      <geom name="ball" size=".1" contype="1" priority="1" friction=".3"/>
      <site name="sole" size=".06" pos=".03 0 -.07"/>
    </body>
    <body name="puck" pos="0 1 .098">
      {inertial(1)}<geom name="puck" size=".1"/>
      <joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide"/>
    </body>
    <body name="upper" pos="2 0 1" gravcomp=".3">
      {inertial(0.7, ".1 0 0")}
      <joint name="a" axis="0 1 0" frictionloss=".5" damping=".1" stiffness="2"/>
      <camera name="follow" mode="track" pos="0 -2 0" quat=".6 .8 0 0" resolution="8 8"/>
      <camera name="centre" mode="trackcom" pos="0 -2 .5" quat=".6 .8 0 0" resolution="8 8"
              sensorsize=".01 .01" focal=".02 .02"/>
      <light name="lamp" mode="trackcom" pos="0 0 2" dir="0 .6 -.8"/>
      <body name="lower" pos=".3 0 0">
        {inertial(0.4, ".1 0 .02")}
        <joint name="b" axis="0 1 0" armature=".02" actuatorfrcrange="-1 1" stiffness="20"
               {unless_mjx('springyield=".05"')}/>
        <geom name="fin" type="ellipsoid" size=".2 .1 .03" {unless_mjx('fluidshape="ellipsoid"')}/>
        <site name="tip" pos=".2 0 0"/>
      </body>
    </body>
    <body name="wheel" pos="2 1 1">{inertial(1)}<joint name="c" frictionloss="2"/></body>
    <body name="drum" pos="2 2 1">{inertial(1)}<joint name="d"/></body>
    <body name="cart" pos="2 3 1">
      {inertial(1)}<joint name="e" type="slide" axis="1 0 0"/><site name="cart"/>
    </body>
    <body name="knob" pos="2 4 1">{inertial(1)}<joint name="f" type="ball" stiffness="1"/></body>
    <body name="door" pos="2 5 1">{inertial(1)}<joint name="g" axis="0 1 0" range="-.2 .2"/></body>
    <body name="disc" pos="2 6 1">{inertial(1)}<joint name="h"/></body>
  </worldbody>
  <contact>
    <pair name="slip" geom1="floor" geom2="puck" friction=".9 .9" solreffriction=".03 1"/>
  </contact>
  <tendon>
    <spatial name="rope" springlength="1">
      <site site="hook"/><geom geom="pulley"/><site site="tip"/>
    </spatial>
    <fixed name="belt" range="-.1 .1" frictionloss="3" stiffness="15" damping=".1" armature=".01"
           springlength="0" actuatorfrcrange="-.5 .5" actuatorfrclimited="true"
           {unless_mjx('springyield=".05"')}>
      <joint joint="d" coef="1"/>
    </fixed>
    <fixed name="brake" frictionloss="2"><joint joint="h" coef="1"/></fixed>
    <spatial name="strut" springlength="1" stiffness="1">
      <site site="hook"/><site site="sole"/>
    </spatial>
  </tendon>
  <equality><tendon name="tie" tendon1="rope"/></equality>
  <actuator>
    <position name="servo" joint="a" kp="20" kv=".1" ctrlrange="-.5 .5"
              {unless_mjx('armature=".004" gear="2"')}/>
    <motor name="motor" joint="b"/>
    <general name="filter" joint="e" dyntype="filter" dynprm=".02" actrange="-1 1" gainprm="20"/>
    <motor name="winch" tendon="belt" {unless_mjx('armature=".004"')}/>
    <motor name="weak" joint="e" forcerange="-1 1"/>
    <muscle name="muscle" joint="e" lengthrange="-1 1" scale="10"/>
    <motor name="late" joint="e" {unless_mjx('delay=".008" nsample="8"')}/>
  </actuator>
  <sensor>
    <touch name="touch" site="sole" cutoff="1"/>
    <magnetometer site="tip"/>
    <jointvel name="speed" joint="a" cutoff=".01"/>
    <jointpos name="late" joint="d" {unless_mjx('nsample="8"')}/>
    <camprojection site="tip" camera="follow"/>
    <camprojection site="tip" camera="centre"/>
  </sensor>
  <keyframe>
    <key qpos="0 0 .098 1 0 0 0  0 0  .23 .3 0 .2 0  .8 .6 0 0  .35 0" act=".9 .5"
         ctrl="2 3 2 2 3 1 3"
         qvel="0 .6 -.3 0 0 3  .5 0  1 -2 .2 1 .3  1 2 3  .5 .2"/>
  </keyframe>
</mujoco>"""


CLOTH = """
<mujoco>
  <option timestep="0.002"/>
  <asset>
    <texture name="checks" type="2d" builtin="checker" rgb2="0 0 0" width="8" height="8"/>
    <material name="paint" texture="checks"/>
  </asset>
  <worldbody>
    <geom type="plane" size="1 1 1" friction=".1"/>
    <flexcomp name="sheet" type="grid" dim="2" count="2 2 1" spacing=".1 .1 .1" pos="0 0 .009"
              radius=".01" mass=".1" material="paint">
      <edge equality="true"/><contact friction=".3" selfcollide="none"/>
    </flexcomp>
    <flexcomp name="dough" type="grid" dim="3" count="2 2 2" spacing=".1 .1 .1" pos="1 0 1"
              radius=".01" mass="1">
      <elasticity young="2000" yield=".01"/><contact selfcollide="none"/>
    </flexcomp>
  </worldbody>
  <keyframe><key qvel="1 0 0  1 .3 0  .7 0 0  1 0 0  3 0 0"/></keyframe>
</mujoco>"""

OVERRIDDEN = """
<mujoco>
  <option timestep="0.004" o_friction=".3 .3"><flag override="enable"/></option>
  <worldbody>
    <geom type="plane" size="1 1 1"/><body pos="0 0 .098"><freejoint/><geom size=".1"/></body>
  </worldbody>
  <keyframe><key qvel="1 0 0 0 0 0"/></keyframe>
</mujoco>"""


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One change of a field: `by` is added to, or with `scale` multiplies, each named row."""

    field: str
    names: str | None
    by: object
    scale: bool = False

    def event(self, is_on=True):
        return T.randomize(self.field, self.names, **{self.how: self.bounds(is_on)})

    @property
    def how(self):
        return "scale" if self.scale else "add"

    def bounds(self, is_on):
        by = np.asarray(self.by, float)
        return [(by if is_on else np.full_like(by, self.scale)).tolist()] * 2

    def __str__(self):
        return f"{self.field} of {self.names}"


def add(field, names, by):
    return Case(field, names, by)


def scale(field, names, by):
    return Case(field, names, by, scale=True)


TURN, SOFTER, SLOWER = [0, 0.3, 0.2, 0.1], [0.3, 0.4, 1, 1, 1], [3, 1]

ON_THE_ROBOT = [
    add("opt.gravity", None, [1, 0, 2]),
    add("opt.wind", None, [3, 0, 2]),
    add("opt.magnetic", None, 0.3),
    scale("opt.density", None, 4),
    scale("opt.viscosity", None, 8),
    scale("opt.impratio", None, 0.1),
    add("qpos0", "a", 0.1),
    add("qpos_spring", "a", 0.5),
    add("body_pos", "post", [0.03, 0, 0]),
    add("body_pos", "lower", [0.05, 0, 0.02]),
    add("body_quat", "upper", TURN),
    add("body_ipos", "ball", [0.03, 0.02, 0]),
    add("body_ipos", "lower", [0.1, 0, 0]),
    add("body_iquat", "knob", TURN),
    scale("body_mass", "lower", 3),
    scale("body_mass", "cart", 3),
    scale("body_inertia", "knob", 3),
    scale("body_gravcomp", "upper", 9),
    add("jnt_pos", "g", [0.1, 0, 0]),
    add("jnt_axis", "e", [0, 0, 1]),
    add("jnt_stiffness", "e", 300),
    add("jnt_stiffnesspoly", "d", [60, 200]),
    scale("jnt_springyield", "b", 4),
    scale("jnt_range", "g", 0.5),
    scale("jnt_actfrcrange", "b", 0.2),
    add("jnt_margin", "g", 0.1),
    scale("jnt_solref", "g", SLOWER),
    scale("jnt_solimp", "g", [0.01, 0.01, 1, 1, 1]),
    add("dof_armature", "f", 0.02),
    add("dof_damping", "e", 20),
    add("dof_dampingpoly", "f", [0.05, 0.02]),
    add("dof_frictionloss", "e", 5),
    scale("dof_solref", "c", SLOWER),
    scale("dof_solimp", "c", SOFTER),
    scale("geom_size", "ball", 1.15),
    scale("geom_size", "fin", [1.5, 2, 1]),
    scale("geom_size", "pulley", 1.5),
    add("geom_pos", "ball", [-0.02, 0, 0]),
    add("geom_pos", "pulley", [0, 0, 0.05]),
    add("geom_quat", "floor", [0, 0.002, 0.002, 0]),
    scale("geom_friction", "ball", 3),
    scale("geom_solref", "ball", SLOWER),
    scale("geom_solimp", "ball", SOFTER),
    scale("site_size", "sole", 0.1),
    add("site_pos", "tip", [0.05, 0, 0]),
    add("site_pos", "cart", [0.05, 0, 0]),
    add("site_quat", "tip", TURN),
    add("cam_pos", ".*", [0.3, 0, 0.2]),
    add("cam_quat", ".*", [0, 0.1, 0.05, 0]),
    scale("cam_fovy", "follow", 0.5),
    scale("cam_intrinsic", "centre", 2),
    scale("cam_sensorsize", "centre", 0.5),
    scale("pair_friction", "slip", [0.01, 0.01, 1, 1, 1]),
    scale("pair_solref", "slip", SLOWER),
    scale("pair_solreffriction", "slip", [5, 1]),
    scale("pair_solimp", "slip", SOFTER),
    add("pair_margin", "slip", 0.01),
    scale("eq_solref", "tie", SLOWER),
    scale("eq_solimp", "tie", SOFTER),
    scale("tendon_range", "belt", 0.2),
    add("tendon_margin", "belt", 0.1),
    scale("tendon_actfrcrange", "belt", 4),
    scale("tendon_solref_lim", "belt", SLOWER),
    scale("tendon_solimp_lim", "belt", SOFTER),
    scale("tendon_solref_fri", "brake", SLOWER),
    scale("tendon_solimp_fri", "brake", SOFTER),
    add("tendon_stiffness", "strut", 50),
    add("tendon_stiffnesspoly", "strut", [20, 10]),
    add("tendon_damping", "belt", 2),
    add("tendon_dampingpoly", "belt", [1, 1]),
    add("tendon_armature", "belt", 0.1),
    add("tendon_armature", "strut", 10),
    add("tendon_frictionloss", "strut", 30),
    add("tendon_lengthspring", "strut", 20),
    scale("tendon_springyield", "belt", 8),
    scale("actuator_dynprm", "filter", 20),
    scale("actuator_gainprm", "filter", 3),
    scale("actuator_biasprm", "servo", 3),
    scale("actuator_gear", "servo", 2),
    scale("actuator_gear", "muscle", 0.3),
    scale("actuator_ctrlrange", "servo", 0.2),
    scale("actuator_forcerange", "weak", 3),
    scale("actuator_actrange", "filter", 0.2),
    add("actuator_lengthrange", "muscle", 3),
    add("actuator_delay", "late", 0.016),
    scale("sensor_cutoff", "speed", 30),
    add("sensor_delay", "late", 0.016),
]
ON_THE_CLOTH = [
    scale("flex_friction", None, 3),
    scale("flex_solref", None, SLOWER),
    scale("flex_solimp", None, SOFTER),
    add("flex_margin", None, 0.01),
    scale("flex_yield", None, 10),
    scale("body_mass", "sheet_1", 0.1),
]
WHEN_OVERRIDDEN = [
    scale("opt.o_solref", None, SLOWER),
    scale("opt.o_solimp", None, SOFTER),
    scale("opt.o_friction", None, 3),
    add("opt.o_margin", None, 0.01),
]
IN_PICTURES = [
    add("light_pos", None, 0.3),
    add("light_dir", None, 0.3),
    *(add(f"light_{x}", None, 0.1) for x in ("ambient", "diffuse", "specular", "attenuation")),
    *(add(f"light_{x}", None, 5) for x in ("cutoff", "exponent", "range", "intensity")),
    *(add(f"light_{x}", None, 0.1) for x in ("bulbradius", "softness")),
    *(add(f"mat_{x}", None, 0.2) for x in ("emission", "specular", "shininess", "reflectance")),
    *(scale(f"mat_{x}", None, 0.5) for x in ("metallic", "roughness", "texrepeat")),
    *(scale(f"{kind}_rgba", None, 0.5) for kind in ("geom", "site", "tendon", "mat")),
    scale("tendon_width", None, 3),
    scale("cam_ipd", None, 2),
]
IN_PICTURES_OF_CLOTH = [scale("flex_rgba", None, 0.5), scale("flex_texcoord", None, 0.5)]

_USER_DATA = ("body", "jnt", "geom", "site", "cam", "tendon", "actuator", "sensor")
INERT = {
    "It is for the user's own code, which reads it from s.model.": [
        *(add(f"{kind}_user", None, 1) for kind in _USER_DATA),
        add("numeric_data", None, 1),
        add("tuple_objprm", None, 1),
        add("sensor_noise", None, 1),
    ],
    "It only decides when an iteration has converged.": [
        scale(f"opt.{name}tolerance", None, 2) for name in ("", "ls_", "noslip_", "ccd_")
    ],
    "Sleeping is refused on every back end.": [scale("opt.sleep_tolerance", None, 2)],
    "It needs IPC contact, which is refused on every back end.": [add("flex_adhesion", None, 300)],
    "MuJoCo's sensors and its OpenGL renderer ignore it.": [add("cam_distortion", None, 0.5)],
    "Contacts within the gap are listed, and have no force.": [
        add("pair_gap", None, 0.01),
        add("flex_gap", None, 0.01),
    ],
}

_REFUSED = """
    actuator_acc0 actuator_armature actuator_cranklength actuator_damping actuator_dampingpoly
    actuator_length0 body_invweight0 body_margin body_subtreemass bvh_aabb cam_mat0 cam_pos0
    cam_poscom0 dof_M0 dof_invweight0 dof_length eq_data flex_bending flex_damping flex_edgedamping
    flex_edgestiffness flex_node flex_node0 flex_radius flex_size flex_stiffness flex_vert
    flex_vert0 flex_vertweight flexedge_invweight0 flexedge_length0 flexelem_weight0
    flexvert_weight0 geom_aabb geom_adhesion geom_fluid geom_gap geom_margin geom_rbound
    geom_surfacevel key_act key_ctrl key_mpos key_mquat key_plastic key_qpos key_qvel key_time
    light_dir0 light_pos0 light_poscom0 opt.timestep pair_adhesion sensor_interval
    tendon_invweight0 tendon_length0 wrap_capstan wrap_prm
"""
REFUSED = _REFUSED.split()
_ONLY_NATIVE = {
    *(f"{kind}_user" for kind in _USER_DATA),
    *(case.field for case in WHEN_OVERRIDDEN),
    *(case.field for case in ON_THE_CLOTH if case.field.startswith("flex_")),
    *("flex_gap", "flex_adhesion", "cam_ipd", "numeric_data", "tuple_objprm", "sensor_noise"),
}
REFUSED_ON = {
    "native": set(),
    "warp": _ONLY_NATIVE | {"opt.impratio"},
    "mjx": {
        *_ONLY_NATIVE,
        *("jnt_stiffnesspoly", "dof_dampingpoly", "tendon_stiffnesspoly", "tendon_dampingpoly"),
        *("jnt_springyield", "tendon_springyield", "actuator_delay", "sensor_delay"),
        *("opt.noslip_tolerance", "opt.ccd_tolerance", "opt.sleep_tolerance", "cam_distortion"),
    },
}

_ELEMENTS = {
    "body": "bodies", "jnt": "joints", "dof": "joints", "qpos0": "joints", "qpos": "joints",
    "cam": "cameras", "mat": "materials", "eq": "equalities", "flex": "flexes",
}  # fmt: skip
# Where the attribute of an `MjSpec`'s element is not the field's name less its prefix.
_ATTRIBUTES = {
    "qpos0": "ref", "qpos_spring": "springref", "jnt_solref": "solref_limit",
    "jnt_solimp": "solimp_limit", "dof_solref": "solref_friction", "dof_solimp": "solimp_friction",
    "tendon_solref_lim": "solref_limit", "tendon_solimp_lim": "solimp_limit",
    "tendon_solref_fri": "solref_friction", "tendon_solimp_fri": "solimp_friction",
    "tendon_lengthspring": "springlength", "cam_sensorsize": "sensor_size",
    "cam_intrinsic": "focal_length", "flex_yield": "stressyield", "numeric_data": "data",
}  # fmt: skip


@functools.cache
def compiled(xml, case):
    """The model of `edited`. Tests share it, so copy it before changing it."""
    return edited(xml, case).compile()


def edited(xml, case):
    """The `MjSpec` with the case's change made in its source, or unchanged for None."""
    spec = mujoco.MjSpec.from_string(xml)
    if case is None:
        return spec
    change = np.multiply if case.scale else np.add
    if case.field.startswith("opt."):
        name = case.field.removeprefix("opt.")
        setattr(spec.option, name, change(getattr(spec.option, name), case.by))
        return spec
    kind, _, name = case.field.partition("_")
    name = _ATTRIBUTES.get(case.field, "userdata" if name == "user" else name)
    for element in getattr(spec, _ELEMENTS.get(kind, kind + "s")):
        if case.names not in (None, ".*", element.name) or element.name == "world":
            continue
        if name.startswith(("stiffness", "damping")):  # The source holds the whole polynomial.
            terms = getattr(element, name.removesuffix("poly"))
            part = slice(1, None) if name.endswith("poly") else slice(1)
            terms[part] = change(terms[part], case.by)
        else:
            old = getattr(element, name)
            old = np.array(list(old) or [0.0] * (name == "userdata")) if np.ndim(old) else old
            setattr(element, name, change(old, case.by))
    return spec
