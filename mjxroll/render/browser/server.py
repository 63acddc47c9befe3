"""Starts and stops viser's server: silently, at a checked address, and with no way to share it."""

import contextlib
import errno
import ipaddress
import numbers
import socket
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

import rich

from mjxroll.support.errors import InputError

if TYPE_CHECKING:
    import viser

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8080

_MAX_PORT = 65535


def check_installed() -> None:
    """Raises unless the packages of the `viewer` extra can be imported."""
    try:
        import mjviser  # noqa: F401
        import viser  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"Showing a scene in a browser needs mjxroll's `viewer` extra ({error}). "
            "Run: pip install viser mjviser"
        ) from None


@contextlib.contextmanager
def serving(host: str = LOOPBACK, port: int | None = 0) -> Iterator["viser.ViserServer"]:
    """Runs a server for the block. Port 0 is any free one, and None the first from `USUAL_PORT`."""
    check_installed()
    import viser

    if port is not None and not (isinstance(port, numbers.Integral) and 0 <= port <= _MAX_PORT):
        raise InputError(f"The port is {port!r}. Give a whole number from 0 to {_MAX_PORT}.")
    family, address = _resolve(host)
    _check_free(family, address, port or 0)
    if not ipaddress.ip_address(address).is_loopback:
        warnings.warn(
            f"The viewer listens on {host} with no password, so anyone who can reach this machine "
            "can watch and steer it. To keep it private, leave the host out and forward the port "
            "with `ssh -L`.",
            stacklevel=2,
        )
    with _silenced():
        server = viser.ViserServer(address, USUAL_PORT if port is None else port, verbose=False)
    try:
        # At a page's request, viser would open a public tunnel to this server.
        server.request_share_url = lambda verbose=True: None  # type: ignore[method-assign]
        server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        if port and server.get_port() != port:  # taken since the check, so viser tried the next
            raise _taken(port)
        yield server
    finally:
        with _silenced():
            server.stop()


def url_of(server: "viser.ViserServer") -> str:
    """Returns the address at which a browser on this machine finds the page."""
    address = ipaddress.ip_address(server.get_host())
    if address.is_unspecified:
        address = ipaddress.ip_address(LOOPBACK if address.version == 4 else "::1")
    return f"http://{address if address.version == 4 else f'[{address}]'}:{server.get_port()}"


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    """Returns one address for `host`, so that the server listens only where it was checked."""
    try:
        found = socket.getaddrinfo(host or "", None, type=socket.SOCK_STREAM)
    except (OSError, TypeError, UnicodeError):
        raise InputError(
            f"The host {host!r} is not an address. Give one of this machine's, such as {LOOPBACK}."
        ) from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, str(address[0])


def _check_free(family: socket.AddressFamily, address: str, port: int) -> None:
    """viser would move to another port in silence, and wait forever for an address it lacks."""
    try:
        socket.create_server((address, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise _taken(port) from None
        raise InputError(
            f"Cannot listen on {address}, port {port}: {error.strerror}. Give an address of this "
            "machine, and a port from 1024."
        ) from None


def _taken(port: int) -> InputError:
    return InputError(f"Port {port} is in use. Choose another, or leave it out to get a free one.")


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """viser prints a banner and a farewell to standard output, even if it is not `verbose`."""
    console = rich.get_console()
    was_quiet, console.quiet = console.quiet, True
    try:
        yield
    finally:
        console.quiet = was_quiet
