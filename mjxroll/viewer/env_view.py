"""`EnvView`: draws one env of a `State`, and finds its contacts and the effect of a push."""

import mujoco
import numpy as np
import viser
from mjviser.interaction import Perturbation

from mjxroll.env.state import State
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.render import framing
from mjxroll.render.browser.stage import Stage
from mjxroll.render.cameras import Camera
from mjxroll.render.posed_model import SHOWN, PosedModel
from mjxroll.render.quality import QUALITIES

_INPUTS = ("ctrl", "act", "qfrc_applied", "xfrc_applied", "eq_active")
_GRAVITY = 9.81


class EnvView:
    """One env, on a copy of the model in C MuJoCo, so that every back end is shown alike.

    Attributes:
        index: The env that is shown.
        overlays, contacts: Whether to draw those.
        stage: Its scene in the page.
    """

    def __init__(self, server: viser.ViserServer, model: mujoco.MjModel, state: State) -> None:
        self.index, self.overlays, self.contacts = 0, True, False
        self._posed = posed = PosedModel(model)
        self._mouse = Perturbation(server, posed.model)
        self._mouse.geomgroup = SHOWN
        self.stage = Stage(server, posed, QUALITIES["default"], self._mouse.attach)
        m = posed.model
        trees = np.bincount(m.body_rootid, np.where(m.body_weldid > 0, m.body_mass, 0))
        self._robot = np.flatnonzero(m.body_rootid == trees.argmax())
        camera = framing.fit(posed, Camera(), None, 1.0)
        _scale_contacts(m, camera.distance or 1.0, trees.max() or 1.0)
        posed.pose(m.qpos0, {})
        self._pose(state)
        self.stage.look_through(camera)

    def draw(self, state: State) -> None:
        """Sends the env's pose to the page."""
        self._pose(state)
        self.stage.draw(overlays=self.overlays, contacts=self.contacts)
        self._mouse.offset = self.stage.offset

    def drag(self, state: State, seconds: float) -> np.ndarray | None:
        """Returns the change of `qvel` from the mouse's pull over `seconds`, if it is pulling."""
        data, mouse = self._posed.data, self._mouse
        mouse.step(data, paused=False)  # takes in the pointer's events, at the pose last drawn
        if not mouse.pert.active:
            return None
        self._pose(state)
        data.xfrc_applied[:] = 0
        mouse.step(data, paused=False)
        return self._velocity_change(seconds * data.xfrc_applied)

    def push(self, state: State, velocity: np.ndarray) -> np.ndarray:
        """Returns the change of `qvel` that adds `[3]` m/s to the heaviest mechanism.

        A mechanism that is fixed to the world gains as much of it as its joints allow.
        """
        self._pose(state)
        model = self._posed.model
        impulses = np.zeros((model.nbody, 6))
        impulses[self._robot, :3] = model.body_mass[self._robot, None] * velocity
        return self._velocity_change(impulses)

    def _velocity_change(self, impulses: np.ndarray) -> np.ndarray:
        """A task's state holds applied forces only if a term writes them, but always `qvel`."""
        model, data = self._posed.model, self._posed.data
        momentum, change = np.zeros(model.nv), np.zeros((1, model.nv))
        for body in np.flatnonzero(impulses.any(axis=1)):
            linear, angular = np.split(impulses[body], 2)
            mujoco.mj_applyFT(model, data, linear, angular, data.xipos[body], body, momentum)
        mujoco.mj_solveM(model, data, change, momentum[None])
        return change[0]

    def _pose(self, state: State) -> None:
        """Poses the copy, and computes its inertia and forces from the env's own fields."""
        model, data = self._posed.model, self._posed.data
        physical = {
            name: value
            for name, value in state.model.items()
            if value.dtype.kind == "f" and isinstance(getattr(model, name, None), np.ndarray)
        }
        own = {name: np.asarray(x)[self.index] for name, x in (physical | state.scene).items()}
        qpos = np.asarray(state.qpos)[self.index]
        if any(np.isnan(x).any() for x in own.values()) or not np.isfinite(qpos).all():
            return  # a slider can make every reset give NaN, and must still be there to move back
        self._posed.pose(qpos, own)
        data.qvel[:], data.xfrc_applied[:] = np.asarray(state.qvel)[self.index], 0
        for name in state.sim.keys() & _INPUTS:
            getattr(data, name)[:] = np.asarray(state.sim[name])[self.index]
        with quiet:
            mujoco.mj_forward(model, data)


def _scale_contacts(model: mujoco.MjModel, distance: float, mass: float) -> None:
    """Sizes the markers for the camera's distance. The robot's weight is half of that long."""
    scale, size = model.vis.scale, distance / model.stat.meansize
    scale.contactwidth, scale.contactheight = 0.009 * size, 0.002 * size
    scale.forcewidth = 0.004 * size
    model.vis.map.force = distance * model.stat.meanmass / (mass * _GRAVITY)
    model.vis.rgba.contactpoint[:] = 1, 0.6, 0.1, 1
    model.vis.rgba.contactforce[:] = 0.9, 0.15, 0.15, 1
