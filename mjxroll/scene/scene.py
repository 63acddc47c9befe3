"""`Scene` and `Part`, which compose one MuJoCo model from several. `fields/` applies each field."""

import contextlib
import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco

from mjxroll.scene.collision_filters import shapes_of, visual_shapes
from mjxroll.scene.fields import padding
from mjxroll.scene.fields import parts as scene_parts
from mjxroll.scene.fields import start as scene_start
from mjxroll.scene.fields.actuators import add_actuators, set_actuators
from mjxroll.scene.fields.attributes import set_attributes
from mjxroll.scene.fields.cameras import add_cameras, add_lights
from mjxroll.scene.fields.collisions import set_collisions
from mjxroll.scene.fields.floor import add_floor
from mjxroll.scene.fields.options import apply_options, authored_options
from mjxroll.scene.fields.pairs import add_collisions, add_excludes
from mjxroll.scene.fields.shapes import add_geoms, add_sites, is_shape, shape_spec
from mjxroll.scene.fields.terrain import ensure_floor, set_terrain
from mjxroll.scene.loading import compiler_settings, shape_files
from mjxroll.scene.loading.model_source import ModelSource, compile_copy, load_model
from mjxroll.scene.terrain.terrain import Terrain
from mjxroll.scene.untouchable import warn_if_untouchable
from mjxroll.support.errors import InputError
from mjxroll.support.settings import count, located, mapping, numbers, quaternion, scalar

MAX_VARIANTS = 10_000


@dataclasses.dataclass(frozen=True)
class Part:
    """A robot or an object to add to a `Scene`.

    Attributes:
        model: The part's model: a file path, XML text, a `package://` or `menagerie://` URL, or an
            `MjSpec`. Or a single shape, whose body and geom are both named as the part: one geom's
            attributes, such as `{"type": "box", "size": [0.02, 0.02, 0.02], "mass": 0.1}` or
            `{"mesh": "mug.obj", "scale": 0.5, "texture": "mug.png"}`, or the path of a mesh file.
        variants: Several models with the same bodies and joints, given in place of `model`. Their
            shapes and materials may differ. The task's `variant_order` assigns them to envs.
        prefix: Text added before the name of each of the part's elements. The default is the part's
            name and a slash, or nothing for a single shape; "" keeps the names.
        pos: The position of the part's origin, `[3]`, in metres.
        quat: The part's orientation, as a quaternion (w, x, y, z).
        site: The name of a site or body to mount the part on. It is in `model` or an earlier part,
            or is one of the scene's `add_sites`. `pos` and `quat` are then relative to it;
            otherwise they are in the world frame.
        free: True gives the part's root body a free joint, False removes the part's free joints,
            and None leaves its joints as they are.
        keyframe: The name of the keyframe that the part starts in. The default is its first
            keyframe, or `qpos0` if it has none.
        compiler: As a `Scene`'s `compiler`, for this part's model, but without `fusestatic`.
    """

    model: ModelSource | Mapping[str, Any] | None = None
    _: dataclasses.KW_ONLY
    variants: Sequence[ModelSource | Mapping[str, Any]] = ()
    prefix: str | None = None
    pos: tuple[float, float, float] = (0.0, 0.0, 0.0)
    quat: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    site: str | None = None
    free: bool | None = None
    keyframe: str | None = None
    compiler: Mapping[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Scene:
    """A MuJoCo model composed of a base `model`, `parts` and a `floor`, with edits applied.

    Give it to a `Task` as its `model`. The source models are never changed. The fields from
    `options` on edit the composed model, in the order listed here.

    In the mappings that select elements, a key is a name or a regular expression that must match a
    whole name, and a later key overrides an earlier one. Angles are in radians. An unnamed geom or
    joint is named after its body: `trunk_geom0`, `trunk_joint0`.

    Attributes:
        model: The base model, whose names get no prefix: a file path, XML text, a `package://` or
            `menagerie://` URL, or an `MjSpec`.
        variants: Several models with the same bodies and joints, given in place of `model`. Their
            shapes and materials may differ. The task's `variant_order` assigns them to envs.
        compiler: Attributes of MJCF's `<compiler>` that override those of `model` as it loads:
            `discardvisual`, `balanceinertia`, `boundinertia`, `boundmass`, `inertiafromgeom` and
            `fusestatic`. `{"discardvisual": False}` keeps a URDF's visuals. A part has its own.
        parts: The robots and objects to add, as name -> `Part`.
        floor: Whether to add a ground plane named `floor` at height 0, a light and a sky.
        terrain: A `Terrain`, or a mapping of its fields. It replaces the plane named `floor` and
            keeps its name. If the model has no floor, it gets one.
        options: Physics options, named as in MJCF's `<option>` and `<flag>`: `{"timestep": 0.005,
            "cone": "pyramidal", "eulerdamp": False}`.
        add_sites: New sites, as name -> the `body` that carries it (by default the world), its
            pose in that body, and its look: `{"tip": {"body": "hand", "pos": [0, 0, 0.1]}}`.
        add_geoms: New geoms, as name -> its `body`, and the attributes of a `Part` that is a single
            shape: `{"table": {"type": "box", "size": [0.4, 0.4, 0.1], "pos": [0.5, 0, 0.1]}}`.
        bodies: MJCF attributes to set on bodies: `{"hand": {"gravcomp": 1}}`.
        geoms: MJCF attributes to set on geoms, or on a flex given by its exact name: `{"foot_.*":
            {"friction": 0.8}}`.
        meshes: MJCF attributes to set on meshes: `{".*": {"maxhullvert": 32}}`.
        joints: MJCF attributes to set on joints: `{".*": {"damping": 0.5}}`.
        collisions: The pairs that collide, as geoms or flexes -> those that they collide with. If
            it is given, no other pair of geoms collides. None keeps the model's own pairs.
        add_collisions: Pairs that collide as well as the others, written as in `collisions`:
            `{"box": ["floor", ".*_hand"]}`.
        exclude: The pairs of bodies or geoms that never collide: `{"base": "shoulder"}`. A pattern
            selects geoms only if it matches no body.
        add_actuators: New actuators, one for each matching joint: `{".*": {"type": "position",
            "kp": 35, "kv": 0.5}}`.
        actuators: Changes to existing actuators: their `type`, their gains `kp` and `kv`, or MJCF
            attributes.
        add_cameras: New cameras, as name -> the `body` that carries it, its `pos` and `fovy`, and
            its aim: `{"wrist": {"body": "hand", "pos": [0.1, 0, 0], "lookat": [0, 0, -0.2]}}`.
        add_lights: New lights, placed and aimed like cameras: `{"lamp": {"pos": [0, 0, 2],
            "target": "hand", "diffuse": [0.8, 0.8, 0.6]}}`.
        keyframe: The name of the keyframe of `model` to start in. The default is its first
            keyframe, or `qpos0` if it has none.
        pose: Initial joint positions, in radians or metres. A free or mocap body takes a position
            `[3]`, or a position and a quaternion `[7]`. A ball joint takes a quaternion `[4]`.
        ctrl: Initial controls of actuators. By default, the position servo of a joint in `pose` is
            set to hold that position.
    """

    model: ModelSource | None = None
    _: dataclasses.KW_ONLY
    variants: Sequence[ModelSource] = ()
    compiler: Mapping[str, Any] | None = None
    parts: Mapping[str, Part] = dataclasses.field(default_factory=dict)
    floor: bool = False
    terrain: Terrain | Mapping[str, Any] | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    add_sites: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    add_geoms: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    bodies: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    geoms: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    meshes: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    joints: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    collisions: Mapping[str, str | Sequence[str]] | None = None
    add_collisions: Mapping[str, str | Sequence[str]] = dataclasses.field(default_factory=dict)
    exclude: Mapping[str, str | Sequence[str]] = dataclasses.field(default_factory=dict)
    add_actuators: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    actuators: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    add_cameras: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    add_lights: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    keyframe: str | None = None
    pose: Mapping[str, float | Sequence[float]] = dataclasses.field(default_factory=dict)
    ctrl: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def build(self) -> list[mujoco.MjSpec]:
        """Composes the scene.

        Returns:
            A new `MjSpec` for each variant, or a list of one if there are no variants. The initial
                state is the spec's first keyframe, or `qpos0` if it has none.

        Raises:
            InputError: If a model cannot be loaded or a field is invalid.
        """
        with located("parts"):
            parts = mapping(self.parts)
        if self.model is None and not self.variants and not parts:
            raise InputError("The scene is empty. Give it a `model`, or `parts`.")
        sources = {"model": _sources(self, required=False)}
        compilers = {"model": _compiler(self, sources["model"])}
        for name, part in parts.items():
            with located(f"parts.{name}"):
                if not isinstance(part, Part):
                    raise InputError(f"{part!r} is not a Part. Write Part(model=...).")
                sources[f"parts.{name}"] = _sources(part, required=True)
                compilers[f"parts.{name}"] = _compiler(part, sources[f"parts.{name}"])
        counts = {where: len(each) for where, each in sources.items() if len(each) > 1}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"{where} has {count}" for where, count in counts.items())
            raise InputError(
                f"The numbers of variants differ: {listed}. Variant i of the scene takes variant i "
                "of each, so give them the same number; a model may be repeated."
            )
        variants = range(max(counts.values(), default=1))
        specs = {
            where: _load_specs(each, len(variants), where, compilers[where])
            for where, each in sources.items()
        }
        for where in counts:
            padding.add_specks(specs[where])
        built = []
        for i in variants:
            chosen = {where: each[i % len(each)] for where, each in sources.items()}
            shapes = {name for name in parts if is_shape(chosen[f"parts.{name}"])}
            with located(f"variant {i}") if i else contextlib.nullcontext():
                built.append(self._build(parts, {k: each[i] for k, each in specs.items()}, shapes))
        return built

    def _build(
        self, parts: dict[str, Part], specs: dict[str, mujoco.MjSpec], shapes: set[str]
    ) -> mujoco.MjSpec:
        spec = specs["model"]
        if shapes or self.add_geoms:
            shape_files.admit(spec)
        if parts:
            self._share_options(specs)
        apply_options(spec, self.options)

        scene_parts.name_elements(spec)
        keyframes = scene_start.take_keyframes(spec)
        with located("keyframe"):
            start = scene_start.choose_keyframe(keyframes, self.keyframe)
        part_starts, added = [], {}
        with located("add_sites"):
            sites = mapping(self.add_sites)
        for name, part in parts.items():
            # A site that a part is mounted on comes before that part; the others may be on it.
            add_sites(spec, {site: sites.pop(site) for site in list(sites) if site == part.site})
            before = shapes_of(spec)
            with located(f"parts.{name}"):
                prefix = "" if name in shapes else f"{name}/"
                part_starts.append(_attach(spec, specs[f"parts.{name}"], prefix, part))
            added[f"parts.{name}"] = [x for x in shapes_of(spec) if x not in before]
        with located("floor"):
            if scalar(bool, self.floor):
                add_floor(spec)
        add_sites(spec, sites)
        add_geoms(spec, self.add_geoms)
        added |= {f"add_geoms.{name}": [spec.geom(name)] for name in mapping(self.add_geoms)}
        if self.terrain is not None:
            ensure_floor(spec)

        for section in ("bodies", "geoms", "meshes", "joints"):
            set_attributes(spec, section, getattr(self, section))
        padding.place_specks(spec)
        self._choose_collisions(spec, added)
        servos = add_actuators(spec, self.add_actuators)
        servos |= set_actuators(spec, self.actuators, [*part_starts, *keyframes.values()])
        add_cameras(spec, self.add_cameras)
        add_lights(spec, self.add_lights)

        model = compile_copy(spec)
        if parts or servos or self.pose or self.ctrl or self.keyframe:
            data = scene_start.data_at(model, [*part_starts, start], servos)
            scene_start.set_pose(model, data, self.pose)
            scene_start.set_ctrl(model, data, self.ctrl)
            scene_start.add_keyframe(spec, scene_start.START, data)
            keyframes.pop(scene_start.START, None)
        for name, keyframe in keyframes.items():
            data = scene_start.data_at(model, [*part_starts, keyframe], servos)
            scene_start.add_keyframe(spec, name, data)
        if self.terrain is not None:
            with located("terrain"):
                set_terrain(spec, self.terrain, model)
        # Copying drops the warnings from attaching parts, which every compile would repeat.
        return spec.copy()

    def _choose_collisions(self, spec: mujoco.MjSpec, added: dict[str, list[Any]]) -> None:
        visual = visual_shapes(spec)  # before `collisions` clears the masks of others too
        if self.collisions is not None:
            set_collisions(spec, self.collisions, visual)
        add_collisions(spec, self.add_collisions, visual)
        add_excludes(spec, self.exclude)
        if self.collisions is None or self.collisions:
            warn_if_untouchable(spec, added, visual)

    def _share_options(self, specs: dict[str, mujoco.MjSpec]) -> None:
        """Gives every spec the same options, since MuJoCo drops those of an attached part.

        Each option takes its value from the first model that sets it.
        """
        with located("options"):
            settled = mapping(self.options)
        shared: dict[str, Any] = {}
        owners: dict[str, str] = {}
        for where, spec in specs.items():
            for name, value in authored_options(spec).items():
                owners.setdefault(name, where)
                if shared.setdefault(name, value) != value and name not in settled:
                    warnings.warn(
                        f"{where} sets the option {name} = {value}, but gets {shared[name]} from "
                        f"{owners[name]}. Choose one in the scene's options.",
                        stacklevel=2,
                    )
        for spec in specs.values():
            apply_options(spec, shared)
            apply_options(spec, settled)


def _sources(owner: Scene | Part, required: bool) -> list[Any]:
    if not isinstance(owner.variants, list | tuple):
        raise InputError(f"variants: {owner.variants!r} is not valid here. Give a list of models.")
    count("The number of variants", len(owner.variants), 0, MAX_VARIANTS)
    if owner.variants and owner.model is not None:
        raise InputError("Both `model` and `variants` are given. List every model in `variants`.")
    sources: list[Any] = list(owner.variants) or [owner.model]
    if (required or owner.variants) and any(source is None for source in sources):
        raise InputError("A model is missing. Give `model`, or a list of `variants`.")
    return sources


def _compiler(owner: Scene | Part, sources: list[Any]) -> dict[str, Any]:
    """Returns the validated `compiler`. An attribute that could have no effect is refused."""
    settings = compiler_settings.checked(owner.compiler)
    for name in settings:
        if isinstance(owner, Scene):
            if sources[0] is None and name != "fusestatic":
                raise InputError(
                    f"compiler.{name}: It applies to the scene's `model`, and there is none. "
                    "Put it in the part's own `compiler`."
                )
        elif name == "fusestatic":
            raise InputError(
                "compiler.fusestatic: MuJoCo fuses the bodies of a whole scene, or none. "
                "Put it in the scene's `compiler`."
            )
        elif all(map(is_shape, sources)):
            raise InputError(
                f"compiler.{name}: It applies to a model, and this part is a single shape. "
                "Leave it out."
            )
    return settings


def _load_specs(
    sources: list[Any], variants: int, where: str, compiler: Mapping[str, Any]
) -> list[mujoco.MjSpec]:
    """Loads a spec for each variant. A single source is loaded repeatedly, and warns only once."""
    specs = [_load_spec(source, where, compiler) for source in sources]
    with warnings.catch_warnings(action="ignore"):
        return specs + [
            _load_spec(sources[0], where, compiler) for _ in range(len(specs), variants)
        ]


def _load_spec(source: Any, where: str, compiler: Mapping[str, Any]) -> mujoco.MjSpec:
    if source is None:
        spec = mujoco.MjSpec.from_string('<mujoco model="scene"/>')
        compiler_settings.apply(spec, compiler)
        return spec
    with located(where):
        if where != "model" and is_shape(source):
            return shape_spec(source, where.removeprefix("parts."))
        if isinstance(spec := load_model(source, compiler), mujoco.MjSpec):
            return spec
        raise InputError(
            "A compiled model (an MjModel or an .mjb file) cannot be edited. Give XML or an MjSpec."
        )


def _attach(
    scene: mujoco.MjSpec, spec: mujoco.MjSpec, prefix: str, part: Part
) -> scene_start.Keyframe:
    """Adds the part to the scene, and returns the keyframe that it starts in.

    `prefix` is the default, for a part that gives none.
    """
    with located("prefix"):
        prefix = prefix if part.prefix is None else scalar(str, part.prefix)
    with located("pos"):
        pos = numbers(part.pos, [3])
    with located("quat"):
        quat = quaternion(numbers(part.quat, [4]))
    scene_parts.name_elements(spec, beside=None if prefix else scene)
    with located("keyframe"):
        start = scene_start.choose_keyframe(scene_start.take_keyframes(spec, prefix), part.keyframe)
    if part.free is not None:
        with located("free"):
            scene_parts.set_free(spec, scalar(bool, part.free))
    scene_parts.attach(scene, spec, prefix, pos, quat, part.site)
    return start
