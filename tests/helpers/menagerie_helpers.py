"""Tests of MuJoCo Menagerie's robots, which `.ci/menagerie` fetches."""

import os

import pytest

# In CI a missing robot fails the test, so that the skip cannot hide it.
needs_menagerie = pytest.mark.skipif(
    not {"MENAGERIE_ROOT", "CI"} & os.environ.keys(),
    reason='needs the robots: export MENAGERIE_ROOT="$(.ci/menagerie)"',
)
