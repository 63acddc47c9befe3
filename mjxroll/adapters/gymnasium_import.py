"""Gymnasium, or an error that says how to get it."""

from mjxroll.support.errors import InputError

try:
    import gymnasium
    from gymnasium.vector import AutoresetMode
except ImportError as error:
    raise InputError(
        f"This adapter needs Gymnasium 1.2 or later ({error}). Run: pip install 'gymnasium>=1.2'"
    ) from error

__all__ = ["AutoresetMode", "gymnasium"]
