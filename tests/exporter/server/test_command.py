import os
import socket

import pytest

from yesman.cli import build_parser, main
from yesman.commands import serve
from yesman.errors import InputError
from yesman.server.listener import bind_socket
from yesman_engine.cpu.kernel_cache import KERNEL_CACHE_VARIABLES


def test_missing_extra_names_install_command(monkeypatch, capsys):
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    assert main(["serve"]) == 1
    assert "yesman-direction[serve]" in capsys.readouterr().err


def test_host_other_than_loopback_requires_api_key(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)  # nothing is bound even if the check fails
    with pytest.raises(InputError, match="YESMAN_API_KEY"):
        bind_socket("0.0.0.0", 0, has_api_key=False)


def test_occupied_port_is_reported_before_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        assert main(["serve", "--port", str(occupied.getsockname()[1])]) == 1
    assert "Could not bind" in capsys.readouterr().err


def test_serve_limits_kernel_caches_unless_environment_does(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LRU_CACHE_CAPACITY": "99"})
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        main(["serve", "--port", str(occupied.getsockname()[1])])
    assert [os.environ[name] for name in KERNEL_CACHE_VARIABLES] == ["16", "99"]


def test_upstream_without_prefill_is_reported_before_model_loads(upstream, capsys):
    assert main(["serve", "--port", "0", "--upstream", upstream.url]) == 1
    assert "does not continue" in capsys.readouterr().err


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", "http://127.0.0.1:1/v1/"])
def test_upstream_url_is_normalized(url):
    assert build_parser().parse_args(["serve", "--upstream", url]).upstream == "http://127.0.0.1:1/v1"


@pytest.mark.parametrize("url", ["127.0.0.1:1", "http://127.0.0.1:port", "http://user:secret@127.0.0.1"])
def test_invalid_upstream_url_is_rejected_without_its_credentials(url, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["serve", "--upstream", url])
    assert "secret" not in capsys.readouterr().err
