"""A real nginx in front of the app, set up by the block in docs/serving.md."""

import os
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.web.servers import ROOT, eventually

# Debian keeps it off an ordinary user's PATH.
NGINX = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
needs_nginx = pytest.mark.skipif(not NGINX, reason="nginx is not installed")

LOOPBACK_NAMES = ["--host-resolver-rules=MAP *.example 127.0.0.1", "--no-proxy-server"]
SANDBOX = (
    "allow-downloads allow-forms allow-popups allow-popups-to-escape-sandbox "
    "allow-same-origin allow-scripts"
)
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    {documented}
    server {{
        listen 443 ssl;
        server_name parent.example;
        ssl_certificate     /etc/ssl/demo.pem;
        ssl_certificate_key /etc/ssl/demo.key;
        default_type text/html;
        return 200 '{frame}';
    }}
}}
"""
CERTIFY = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=demo.example "
    "-addext subjectAltName=IP:127.0.0.1 -keyout demo.key -out demo.pem"
)


def documented(language):
    return re.search(f"```{language}\n(.*?)\n```", (ROOT / "docs/serving.md").read_text(), re.S)[1]


def config(port, server, folder):
    frame = documented("html").replace("example/omni/", f"example:{port}/omni/$is_args$args")
    frame = frame.replace("<iframe", f'<iframe width="1100" height="780" sandbox="{SANDBOX}"')
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    return (
        CONFIG.format(temporary_paths=paths, documented=documented("nginx"), frame=frame)
        .replace("listen 443", f"listen 127.0.0.1:{port}")
        .replace("http://127.0.0.1:7860/", server.url)
        .replace("/etc/ssl", folder)
    )


@contextmanager
def behind_nginx(server):
    """`page` and `parent`, on two sites, need LOOPBACK_NAMES; `url` does not."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(CERTIFY.split(), cwd=folder, check=True, capture_output=True)
        Path(folder, "nginx.conf").write_text(config(port, server, folder))
        with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                eventually(Path(folder, "nginx.pid").exists)  # written once it listens
                yield SimpleNamespace(
                    page=f"https://demo.example:{port}/omni/",
                    parent=f"https://parent.example:{port}/",
                    url=f"https://127.0.0.1:{port}/omni/",
                    tls=ssl.create_default_context(cafile=Path(folder, "demo.pem")),
                )
            finally:
                nginx.terminate()
