"""Tracks the bodies that MuJoCo fuses into their parents, such as URDF links on fixed joints.

A link that a task names stays a separate body. The others are fused, to keep the model small.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

import mujoco

from mjxroll.scene.loading.model_source import compile_copy
from mjxroll.scene.names import Pattern, match, names_of
from mjxroll.support.errors import InputError

_CHOICE = re.compile(r"(?<!\\)\((?:\?:)?(?!\?)([^()]*)\)(?![*+?{])")
_MAX_ALTERNATIVES = 256


class FusedLinks:
    """The links that compiling fused, and the unfused specs of the model's variants.

    Attributes:
        names: The names of the fused links.
    """

    def __init__(self, unfused: Sequence[mujoco.MjSpec], model: mujoco.MjModel) -> None:
        self._specs = unfused
        self._bodies = [body.name for body in unfused[0].bodies] if unfused else []
        kept = set(names_of(model, "body"))
        self.names = [name for name in self._bodies if name and name not in kept]

    def matching(self, pattern: Pattern) -> tuple[list[str], list[str]]:
        """Returns the fused links that `pattern` needs, and those that it matches incidentally.

        A link is needed if a name, an expression or one of its alternatives matches only fused
        links. Keeping the incidental ones would change the model of a task that works without them.
        An expression that matches every body returns no links, since it covers them as parts of
        their parents.
        """
        match(pattern, self._bodies, "body", exact_only={0})  # so a typo's hint includes links
        named, others = set(), set()
        for one in [pattern] if isinstance(pattern, str) else pattern:
            found = self._find(one)
            if len(found) < len(self._bodies) - 1:
                others |= found
            for alternative in (one, *itertools.islice(_alternatives(one), _MAX_ALTERNATIVES)):
                if (part := self._find(alternative) & found) <= set(self.names):
                    named |= part
        others -= named
        return [x for x in self.names if x in named], [x for x in self.names if x in others]

    def specs_keeping(self, links: Collection[str]) -> list[mujoco.MjSpec]:
        """Returns a new spec for each variant, in which `links` will not be fused."""
        specs = [spec.copy() for spec in self._specs]
        for spec in specs:
            for name, body in zip(self._bodies, spec.bodies, strict=False):
                if name in links:
                    body.fuse = False
        return specs

    def geom_links(self) -> list[str]:
        """Returns, for each compiled geom, the name of the body that held it before fusing."""
        spec = self._specs[0].copy()
        links = {}
        for index, geom in enumerate(spec.geoms):
            geom.name = geom.name or f"mjxroll/geom{index}"
            links[geom.name] = geom.parent.name
        return [links[name] for name in names_of(compile_copy(spec), "geom")]

    def _find(self, expression: str) -> set[str]:
        try:
            return {self._bodies[i] for i in match(expression, self._bodies, "body", {0})}
        except InputError:
            return set()


def _alternatives(expression: str) -> Iterator[str]:
    """`FL_(calf|foot)|imu` gives `FL_calf`, `FL_foot` and `imu`."""
    if (group := _CHOICE.search(expression)) is None:
        yield from expression.split("|")
        return
    for choice in group[1].split("|"):
        yield from _alternatives(expression[: group.start()] + choice + expression[group.end() :])
