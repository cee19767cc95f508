"""download_weights against a loopback Hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

from yesman import DownloadError
from yesman_space import download


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The files that a loopback Hub serves, by name."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path.rpartition("/")[2])
            self.send_response(404 if content is None else 200)
            if content is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield files
        server.shutdown()


@pytest.mark.parametrize("sharded", [False, True])
def test_download_weights_reports_progress_and_skips_cached_files(hub, sharded):
    with pytest.raises(DownloadError, match="404"):
        download.download_weights("example/empty", print)
    if sharded:
        index = {"weight_map": {"x": "1.safetensors", "y": "2.safetensors"}}
        hub["model.safetensors.index.json"] = json.dumps(index).encode()
    hub |= {"1.safetensors": b"1" * 100, "2.safetensors": b"2" * 200, "model.safetensors": b"3" * 300}
    reports = []
    download.download_weights("example/tiny", lambda *report: reports.append(report))
    assert reports == sorted(reports) and (reports[0], reports[-1]) == ((0, 300), (300, 300))
    download.download_weights("example/tiny", lambda *_: pytest.fail("downloaded twice"))


def test_download_progress_never_decreases_under_xet():
    reports = []
    tqdm_class = download._make_tqdm_class(lambda downloaded, _: reports.append(downloaded), 100, 200, 300)
    with XetDownloadProgressReporter(reconstruction_desc="", total=200, log_level=0, tqdm_class=tqdm_class) as reporter:
        for written, transferred in [(0, 120), (50, 160), (200, 210)]:
            report = SimpleNamespace(
                total_bytes=200,
                total_bytes_completed=written,
                total_transfer_bytes_completed=transferred,
                total_bytes_completion_rate=1,
                total_transfer_bytes_completion_rate=1,
            )
            reporter.update_progress(report)
    assert reports == sorted(reports) and (reports[0], reports[-1]) == (220, 300)
