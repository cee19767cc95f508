"""The `yesman-demo` command: its imports and its startup errors."""

import os
import socket
import subprocess
import sys
from unittest.mock import patch

import pytest

from yesman_engine.cpu.kernel_cache import KERNEL_CACHE_VARIABLES
from yesman_space import app, cli
from yesman_space.model_manager import ModelManager


def test_help_imports_neither_gradio_nor_torch_and_build_app_no_torch():
    code = (
        "import sys; from yesman_space import cli; cli.build_parser().format_help();"
        "assert not {'torch', 'gradio'} & set(sys.modules);"
        "from yesman_space import app, model_manager; app.build_app(model_manager.ModelManager('a/b'));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_main_names_demo_extra_if_gradio_is_missing(monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda name: None)
    assert cli.main([]) == 1
    assert 'pip install ".[demo]"' in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["auto", "float32", "bfloat16", "float16", "int8"])
def test_main_passes_dtype_to_model_manager(dtype):
    with (
        patch.object(app, "build_app"),
        patch.object(app, "launch_app"),
        patch.object(ModelManager, "load_model", side_effect=KeyboardInterrupt) as load_model,
    ):
        assert cli.main(["--dtype", dtype]) == 130
    load_model.assert_called_once_with("yesman-direction", "auto", dtype)


def test_main_limits_kernel_caches_before_building_the_app(monkeypatch):
    for name in KERNEL_CACHE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with patch.object(app, "build_app", side_effect=KeyboardInterrupt):
        cli.main([])
    assert [os.environ[name] for name in KERNEL_CACHE_VARIABLES] == ["16", "16"]


def test_main_reports_port_in_use(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert cli.main(["--port", str(listener.getsockname()[1])]) == 1
    assert "Cannot listen on 127.0.0.1" in capsys.readouterr().err
