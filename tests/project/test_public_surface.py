"""A program written against a release keeps working, and every public name explains itself."""

import inspect
import re

import pytest
from public_surface import OPERATORS, attributes, breaks, public_objects, snapshot, surface


def test_nothing_that_was_released_is_gone_or_called_differently():
    assert breaks(snapshot(), surface()) == []


def test_nothing_becomes_public_by_accident():
    assert surface() == snapshot(), (
        "If that is meant, run `python tests/helpers/public_surface.py`."
    )


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        (["a", "b=1", "*", "c=2"], False),
        (["a", "b=1", "d=0", "*", "e=0", "c=2"], False),
        (["a", "b=1", "c=2"], False),
        (["a=0", "b=1", "*", "c=2"], False),
        (["a", "b", "*", "c=2"], True),
        (["a", "d=0", "b=1", "*", "c=2"], True),
        (["a", "*", "b=1", "c=2"], True),
        (["a", "b=1", "*", "c=3"], True),
        (["a", "b=1", "*", "c=2", "d"], True),
        (["a", "b=1"], True),
        (None, True),
    ],
)
def test_what_counts_as_a_break(new, is_broken):
    assert bool(breaks({"f": ["a", "b=1", "*", "c=2"]}, {"f": new})) == is_broken


def test_every_public_name_has_a_docstring_that_covers_its_fields():
    missing = []
    objects = public_objects()
    for name, thing in objects.items():
        owner, _, member = name.rpartition(".")
        # A property inherits its docstring, which its getter does not show.
        text = inspect.getdoc(getattr(objects.get(owner), member, thing)) or ""
        if not text and member not in OPERATORS:
            missing.append(name)
        if inspect.isclass(thing):
            words = re.findall(r"\w+", text)
            missing += [f"{name}.{field}" for field in attributes(thing) if field not in words]
    assert missing == []
