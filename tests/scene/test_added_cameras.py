"""The scene field `add_cameras`, checked by where the `Renderer` then sees a point."""

import mujoco
import numpy as np
import pytest

import mjxroll as mr

ARM = """<mujoco>
  <default><camera sensorsize=".01 .01" focal=".002 .002" resolution="9 9"
    euler="40 0 0"/></default>
  <worldbody><camera name="old"/>
    <body name="hand" pos="1 0 1" euler="0 0 90"><joint/><geom size=".1"/></body>
  </worldbody></mujoco>"""
BOX = '<collision><geometry><box size=".1 .1 .1"/></geometry></collision>'
URDF = f"""<robot name="r"><link name="base"/><link name="arm">{BOX}</link><link name="hand"/>
  <joint name="a" type="continuous"><parent link="base"/><child link="arm"/></joint>
  <joint name="b" type="fixed"><parent link="arm"/><child link="hand"/>
    <origin xyz="1 0 1" rpy="0 0 1.5707963"/></joint></robot>"""


def view(model, **camera):
    model = mr.Scene(model, add_cameras={"new": camera}).build()[0].compile()
    renderer = mr.Renderer(model, width=41, height=21, renderer="rays")
    return renderer.calibration(model.qpos0, "new")


@pytest.mark.parametrize("model", [ARM, URDF], ids=["mjcf", "fused link"])
@pytest.mark.parametrize(
    "aim", [{"lookat": [2, 0, 0.5]}, {"xyaxes": "0 -1 0 0 0 2"}, {"quat": [1, 1, -1, -1]}]
)
def test_a_camera_is_placed_and_aimed_in_its_bodys_frame(model, aim):
    found = view(model, body="hand", pos=[0, 0, 0.5], fovy=90, **aim)
    points = found.project([[1, 2, 1.5], [1, 2, 3.5]])
    np.testing.assert_allclose(points, [[20, 10, 2], [20, -0.5, 2]], atol=1e-4)


@pytest.mark.parametrize("aim", [{"target": "hand"}, {"lookat": [1, 0, 1]}])
def test_a_camera_in_the_world_looks_straight_down_at_a_body(aim):
    np.testing.assert_allclose(
        view(ARM, pos=[1, 0, 4], **aim).project([1, 0, 1]), [20, 10, 3], atol=1e-4
    )


def test_a_camera_can_track():
    scene = mr.Scene(ARM, add_cameras={"new": {"body": "hand", "mode": "trackcom"}})
    assert scene.build()[0].compile().cam_mode[1] == mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM


@pytest.mark.parametrize(
    ("cameras", "message"),
    [
        ({"old": {}}, "add_cameras.old: The model already has"),
        ({"new": {"body": "hnd"}}, "no body 'hnd'. Did you mean 'hand'"),
        ({"new": {"fov": 60}}, "no key 'fov'"),
        ({"new": {"fovy": 180}}, "between 0 and 180"),
        ({"new": {"lookat": [0, 0, 0]}}, "a point other than `pos`"),
        ({"new": {"xyaxes": [1, 0, 0, 2, 0, 0]}}, "not parallel"),
        ({"new": {"lookat": [1, 0, 0], "target": "hand"}}, "Give only one"),
        ({"new": {"mode": "targetbody"}}, "need a `target`"),
    ],
)
def test_a_bad_camera_is_refused(cameras, message):
    with pytest.raises(mr.InputError, match=message):
        mr.Scene(ARM, add_cameras=cameras).build()
