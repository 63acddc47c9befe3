"""The MuJoCo sensors that are added to a model on behalf of terms, as by `s.measure`.

An observation term that reads a sensor belongs in `terms/sensors.py`.
"""

import dataclasses

import mujoco
import numpy as np

from mjxroll.scene.names import HIDDEN, KINDS
from mjxroll.support.errors import InputError, suggest

_TYPES = {name[7:].lower(): value for name, value in mujoco.mjtSensor.__members__.items()}
_NEED_SETTINGS = ("contact", "tactile", "plugin", "user")
_SENSED = ("actuator", "body", "camera", "geom", "joint", "site", "tendon")
_DISTANCE_ONLY = [1, 0, 0]


@dataclasses.dataclass(frozen=True)
class Sensor:
    """A request for a MuJoCo sensor of an MJCF `type`. `on` and `reference` are `(kind, name)`."""

    type: str
    on: tuple[str, str]
    reference: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        known = [name for name in _TYPES if name not in _NEED_SETTINGS]
        if self.type not in known:
            raise InputError(f"No {self.type!r} sensor can be added. {suggest(self.type, known)}")
        for kind, name in filter(None, (self.on, self.reference)):
            if not name or kind not in _SENSED:
                raise InputError(f"A sensor cannot go on the {kind} {name!r}. Name a site or body.")

    @property
    def name(self) -> str:
        return HIDDEN + "/".join((self.type, *self.on, *(self.reference or ())))

    @property
    def size(self) -> int:
        scratch = mujoco.MjSpec()
        return self.add_to(scratch).get_data_size()

    def add_to(self, spec: mujoco.MjSpec) -> mujoco.MjsSensor:
        sensor = spec.add_sensor(name=self.name, type=_TYPES[self.type])
        sensor.objtype, sensor.objname = self._object(self.on)
        if self.reference is not None:
            sensor.reftype, sensor.refname = self._object(self.reference)
        if self.type == "rangefinder":
            sensor.intprm = _DISTANCE_ONLY
        return sensor

    def _object(self, element: tuple[str, str]) -> tuple[mujoco.mjtObj, str]:
        kind, name = element
        # For a frame sensor, MuJoCo's "body" is the inertial frame and "xbody" the body's own.
        is_frame = kind == "body" and self.type.startswith("frame")
        return mujoco.mjtObj.mjOBJ_XBODY if is_frame else KINDS[kind].object, name


@dataclasses.dataclass(frozen=True)
class Ray:
    """A request for a rangefinder on a new site. The ray is given in the body's frame."""

    body: str
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    size = 1

    @property
    def name(self) -> str:
        return f"{HIDDEN}ray/{self.body}/{self.origin}/{self.direction}"

    def add_to(self, spec: mujoco.MjSpec) -> None:
        quat = np.zeros(4)
        mujoco.mju_quatZ2Vec(quat, np.array(self.direction))
        site = {"name": self.name, "pos": self.origin, "quat": quat, "rgba": (0, 0, 0, 0)}
        spec.body(self.body).add_site(**site).alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        Sensor("rangefinder", ("site", self.name)).add_to(spec).name = self.name


Request = Sensor | Ray

_WORLD = ("body", "world")
_SUBTREE_VELOCITY, _BODY_FORCES = Sensor("subtreelinvel", _WORLD), Sensor("framelinacc", _WORLD)
ENABLED_BY = {
    **dict.fromkeys(("subtree_linvel", "subtree_angmom"), _SUBTREE_VELOCITY),
    **dict.fromkeys(("cacc", "cfrc_int", "cfrc_ext"), _BODY_FORCES),
}
"""Fields that MuJoCo computes only when the model has a sensor that needs them."""
