"""A real sshd on 127.0.0.1, with keys of its own."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys

from driving import wait_for

PROGRAM = "/usr/sbin/sshd"


class Server:
    def __init__(self, folder, port, process):
        self.process = process
        self.cache = folder / "cache"
        self.host = f"ssh://127.0.0.1:{port}"
        self.target = f"{self.host}{sys.executable}"
        self.client = shlex.join(["ssh", "-F", str(folder / "ssh_config")])


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(folder):
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n"
    )
    variables = f"ORTPERF_CACHE={folder}/cache ORT_DISABLE_TELEMETRY=1 PYTHONPATH={os.environ.get('PYTHONPATH', '')}"
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nSetEnv {variables}\n"
    )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with subprocess.Popen([PROGRAM, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as process:
        try:
            wait_for(lambda: _listens(port), 10)
            yield Server(folder, port, process)
        finally:
            process.terminate()
