"""The server listens where it says, keeps quiet, and explains what it cannot do."""

import socket
import sys
import urllib.request

import psutil
import pytest
import viser
from render_helpers import cli_fixture, sweep  # noqa: F401

import mjxroll as mr
from mjxroll.render.browser import server as servers
from mjxroll.render.browser.server import serving, url_of


def listening():
    found = psutil.Process().net_connections("tcp")
    return {tuple(each.laddr) for each in found if each.status == psutil.CONN_LISTEN}


def test_it_listens_on_loopback_only_in_silence_and_frees_its_port(capfd, recwarn):
    before = listening()
    with serving() as server:
        assert listening() - before == {("127.0.0.1", server.get_port())}
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url_of(server)) as x:
            assert b"<html" in x.read()
    assert listening() == before
    assert capfd.readouterr() == ("", "") and not recwarn


def test_a_page_cannot_ask_for_a_public_tunnel(monkeypatch):
    monkeypatch.setattr(viser._viser, "ViserTunnel", lambda *_: pytest.fail("It made a tunnel."))
    with serving() as server:
        assert server.request_share_url() is None


def test_a_replays_own_server_is_on_loopback_too(tmp_path, monkeypatch):
    before, during, as_html = listening(), [], viser.infra.StateSerializer.as_html

    def spy(recorder):
        during.extend(listening() - before)
        return as_html(recorder)

    monkeypatch.setattr(viser.infra.StateSerializer, "as_html", spy)
    mr.save_video(tmp_path / "a.html", sweep(2))
    assert [address for address, _ in during] == ["127.0.0.1"] and listening() == before


def test_a_taken_port_is_an_error_if_it_was_asked_for_and_is_skipped_if_not(monkeypatch, cli):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        code, _, errors = cli("play", "cartpole", "--port", port)
        assert code == 2 and f"Port {port} is in use" in errors
        monkeypatch.setattr(servers, "USUAL_PORT", port)
        with serving(port=None) as server:
            assert url_of(server) == f"http://127.0.0.1:{server.get_port()}"
            assert server.get_port() > port
        monkeypatch.setattr(servers, "_check_free", lambda *_: None)  # as if taken after the check
        with pytest.raises(mr.InputError, match="is in use"), serving(port=port):
            pass


def test_another_host_warns(monkeypatch, cli):
    def refuse(host, *_, **__):
        raise mr.InputError(f"It would listen on {host}.")

    # Nothing is bound: both places that would open a socket are replaced.
    monkeypatch.setattr(servers, "_check_free", lambda *_: None)
    monkeypatch.setattr(viser, "ViserServer", refuse)
    errors = cli("play", "cartpole", "--host", "0.0.0.0")[2]
    assert "Warning: The viewer listens on 0.0.0.0 with no password" in errors
    assert "It would listen on 0.0.0.0." in errors
    errors = cli("play", "cartpole")[2]
    assert "Warning" not in errors and "It would listen on 127.0.0.1." in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": None}, "The host None is not an address"),
        ({"port": 70000}, "The port is 70000"),
        ({"port": "80"}, "The port is '80'"),
        ({"num_envs": 0}, "num_envs is 0"),
        ({"policy": "randm", "port": 0}, "The policy 'randm' is not a run's folder"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_server(options, message):
    before = listening()
    with pytest.raises(mr.InputError, match=message):
        mr.play("cartpole", **options)
    assert listening() == before


def test_flags_for_a_run_are_refused_without_one(cli):
    code, _, errors = cli("play", "cartpole", "--policy", "random", "--sample")
    assert code == 2 and "--sample is for a trained policy" in errors


def test_a_missing_extra_is_named_before_any_work(monkeypatch, cli):
    monkeypatch.setitem(sys.modules, "mjviser", None)
    for words in (["play", "no_such_task"], ["render", "no_such.npz", "--out", "a.html"]):
        code, _, errors = cli(*words)
        assert code == 2 and "`viewer` extra" in errors and "pip install viser mjviser" in errors
