"""The terrain's generator, measured with C MuJoCo's rays."""

import pickle

import mujoco
import numpy as np
import pytest
from PIL import Image
from toys import box

import mjxroll as mr
from mjxroll.scene.terrain.kinds import BUILT_IN

OFF_THE_EDGES = np.array([1e-6, 3e-6])  # exactly on one, a ray can slip through
SMALL = {"levels": 2, "patch_size": 4.0, "border": 1.0}


class Surveyed:
    def __init__(self, kinds, model=None, scene=None, **settings):
        terrain = mr.Terrain(kinds, **{**SMALL, **settings})
        self.env = mr.Env(mr.Task(mr.Scene(model or box(), terrain=terrain, **scene or {})))
        self.model, self.ground = self.env.model, self.env.terrain
        self.data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, self.data)

    def at(self, xy):
        floor, down = self.model.geom("floor").id, np.array([0, 0, -1.0])
        rays = (
            mujoco.mj_rayHfield(self.model, self.data, floor, np.array([x, y, 9.0]), down)
            for x, y in np.reshape(xy, (-1, 2)) + OFF_THE_EDGES
        )
        return 9 - np.fromiter(rays, float).reshape(np.shape(xy)[:-1])

    def patch(self, kind=0, level=-1, spacing=0.05):
        line = np.arange(-2, 2 - 1e-6, spacing)
        return self.at(self.ground.origins[kind, level, :2] + np.dstack(np.meshgrid(line, line)))


def test_the_lookup_equals_mujocos_rays_on_every_kind():
    land = Surveyed(list(BUILT_IN))
    xy = np.random.default_rng(0).uniform(-0.499, 0.499, (5000, 2)) * land.ground.size
    np.testing.assert_allclose(land.ground.height(xy), land.at(xy), atol=3e-5)
    origins = land.ground.origins
    np.testing.assert_allclose(origins[..., 2], land.at(origins[..., :2]), atol=1e-5)
    np.testing.assert_allclose(land.ground.height([[1e4, -1e4], [0, 1e9]]), 0, atol=1e-6)
    assert land.model.geom("floor").type == mujoco.mjtGeom.mjGEOM_HFIELD
    for kind, name in enumerate(land.ground.kinds):
        easy, hard = (land.patch(kind, level, 0.1) for level in (0, 1))
        assert hard.std() > 1.2 * easy.std() > 0 or (name == "flat" and np.ptp(hard) < 1e-6), name


@pytest.mark.parametrize(("kind", "sign"), [("stairs", 1), ("stairs_down", -1)])
def test_stairs_have_the_height_and_depth_that_were_asked_for(kind, sign):
    land = Surveyed({kind: {"height": [0.04, 0.1], "depth": 0.3, "platform": 1.0}})
    for level, height in enumerate((0.04, 0.1)):
        outward = land.patch(level=level)[40, 40::-1]
        rises = np.diff(outward)
        risers = np.flatnonzero(np.abs(rises) > 1e-4)
        np.testing.assert_allclose(rises[risers], [sign * height] * 5, atol=1e-5)
        assert (np.diff(risers) == 6).all() and abs(outward[-1]) < 1e-5


def test_the_other_kinds_have_their_sizes():
    kinds = {
        "slope": {"gradient": 0.3},
        "slope_down": {"gradient": 0.3},
        "rough": {"height": 0.08},
        "waves": {"height": 0.2},
        "obstacles": {"height": 0.15},
        "stepping_stones": {"depth": 0.5, "width": 0.4, "gap": 0.2, "platform": 1},
    }
    land = Surveyed(kinds, levels=1)
    up, down, rough, waves, obstacles, stones = map(land.patch, range(6))
    np.testing.assert_allclose(np.diff(up[40, 60:]), 0.3 * 0.05, atol=1e-5)
    np.testing.assert_allclose(down, -up, atol=1e-5)
    assert 0.07 < np.ptp(rough) <= 0.08 and np.ptp(waves) == pytest.approx(0.2, abs=1e-4)
    assert 0.1 < obstacles.max() <= 0.15 and 0.1 < (obstacles > 0.01).mean() < 0.4
    assert set(stones.round(4).ravel()) == {0, -0.5} and 0.4 < (stones < -0.1).mean() < 0.6
    assert np.abs([obstacles[30:51, 30:51], stones[30:51, 30:51]]).max() < 1e-4


def test_a_seed_decides_the_ground_and_another_kind_does_not_change_it():
    first = Surveyed(["rough"]).patch(spacing=0.2)
    np.testing.assert_allclose(
        Surveyed(["stairs", "rough"]).patch(1, spacing=0.2), first, atol=1e-5
    )
    assert np.abs(Surveyed(["rough"], seed=1).patch(spacing=0.2) - first).max() > 0.03


@pytest.mark.parametrize("form", ["function", "array", "npy", "grey", "colour", "16 bits"])
def test_a_users_own_heights_lie_the_right_way_round(form, tmp_path):
    x, y = np.meshgrid(np.linspace(-2, 2, 5), np.linspace(-2, 2, 3))
    samples = (x + 2) / 16 + 3 * (y + 2) / 16
    settings = {"heights": samples, "scale": [0.25, 0.5]}
    if form == "function":
        settings = {"function": lambda x, y, hard, rng: (1 + hard) / 64 * (x + 3 * y + 8)}
    elif form == "npy":
        np.save(path := tmp_path / "hill.npy", samples)
        settings["heights"] = path
    elif form != "array":
        pixels = (samples[::-1] * 60_000).astype(np.uint16)
        image = Image.fromarray(pixels if form == "16 bits" else (pixels // 250).astype(np.uint8))
        (image.convert("RGBA") if form == "colour" else image).save(path := tmp_path / "hill.PNG")
        settings["heights"] = str(path)
    land, (x, y) = Surveyed({"hill": settings}), np.meshgrid(*[np.arange(-2, 2, 0.5)] * 2)
    for level, scale in enumerate((0.25, 0.5)):
        expected = scale * (x + 3 * y + 8) / 16
        np.testing.assert_allclose(land.patch(0, level, 0.5), expected, atol=1e-4)


def test_the_floor_keeps_its_settings_and_is_added_or_renamed_if_need_be():
    assert Surveyed(["flat"], box(friction=0.3)).model.geom("floor").friction[0] == 0.3
    bare = '<mujoco><worldbody><body><freejoint/><geom size=".1"/></body></worldbody></mujoco>'
    added = Surveyed(["flat"], bare, {"geoms": {"floor": {"friction": 0.4}}})
    assert added.model.geom("floor").friction[0] == 0.4
    other = box().replace('"floor"', '"ground"')
    with pytest.raises(mr.InputError, match=r"'ground' would cut through.*\{name: floor\}"):
        Surveyed(["flat"], other)
    assert Surveyed(["rough"], other, {"geoms": {"ground": {"name": "floor"}}}).patch().std() > 0.01
    with pytest.raises(mr.InputError, match="no free joint"):
        Surveyed(["flat"], bare.replace("<freejoint/>", "<joint/>"))


def test_a_built_spec_a_compiled_model_and_a_pickle_keep_the_terrain():
    land = Surveyed(["stairs", "waves"])
    copies = mr.Task(land.env.spec), mr.Task(land.model), pickle.loads(pickle.dumps(land.env.task))
    for task in copies:
        np.testing.assert_array_equal(mr.Env(task).terrain.origins, land.ground.origins)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kinds": {}}, "at least one kind"),
        ({"kinds": ["stair"]}, "kinds.stair: .*'stairs'"),
        ({"kinds": {"stairs": {"hight": 1}}}, "no setting 'hight'.*'height'"),
        ({"kinds": {"stairs": {"height": -0.1}}}, "kinds.stairs: height: .*0 or more"),
        ({"kinds": {"stairs": {"height": [1, 2, 3]}}}, "1 or 2 numbers"),
        ({"kinds": {"stairs": {"depth": 0.05}}}, "limit with this cell_size is 0.1 m"),
        ({"kinds": {"stairs": {"depth": 3}}}, "limit beside this platform is 1 m"),
        ({"kinds": {"slope": {"platform": 4}}}, "less than patch_size, 4 m"),
        ({"kinds": {"obstacles": {"coverage": 30}}}, "limit is 1"),
        ({"kinds": {"flat": {"share": 0}}}, "every share is 0"),
        ({"kinds": {"a": {"type": "flat", "heights": [[0]]}}}, "both type and heights"),
        ({"kinds": {"a": {"heights": [0, 1]}}}, "at least 2 by 2"),
        ({"kinds": {"a": {"heights": [[0, 1], [np.nan, 0]]}}}, "NaN"),
        ({"kinds": {"a": {"heights": [[0, 1], [255, 0]]}}}, "limit is 100 m"),
        ({"kinds": {"a": {"heights": "absent.png"}}}, "no file absent.png"),
        ({"kinds": {"a": {"function": lambda x, y: x}}}, r"function\(x, y, difficulty, rng\)"),
        ({"kinds": {"a": {"function": lambda x, *_: x[0]}}}, r"shape \(80,\)"),
        ({"levels": 0}, "levels"),
        ({"levels": 60}, "limit is 200 m"),
        ({"levels": 40, "patch_size": 4.8, "cell_size": 0.02, "border": 4}, "16,777,216"),
        ({"patch_size": 4.01}, "multiple of cell_size"),
        ({"patch_size": -4}, "at least 0.1 m"),
        ({"cell_size": 0.001}, "limit is 0.02 m"),
        ({"border": np.inf}, "finite"),
        ({"level": 3}, "no key 'level'.*'levels'"),
    ],
)
def test_bad_settings_are_refused_with_the_limit(settings, message):
    with pytest.raises(mr.InputError, match=f"^terrain: .*{message}"):
        mr.Scene(box(), terrain=SMALL | settings).build()
