"""Python runs this as it starts, in every process that inherits the tests' `PYTHONPATH`."""

import speed_ups  # noqa: F401
