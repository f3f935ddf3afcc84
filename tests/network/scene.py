"""A throwaway home and project on the near side. Start the tests with `tests/network/run`."""

import itertools
import json
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

FAR = "203.0.113.2"
LOG = Path("/mnt/far.log")
WEB = Path("/mnt/web")
MARK_PORTS = range(10000, 11000)
MARK_LINES = {f"udp {port}" for port in MARK_PORTS}
NEXT_MARK = itertools.cycle(MARK_PORTS)
CERTIFICATES = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CARGO_HTTP_CAINFO"]

if os.getpid() != 1 or {name for _, name in socket.if_nameindex()} - {"sit0", "tunl0"} != {"lo", "near"}:
    raise RuntimeError("this only runs in the namespaces that tests/network/run makes")


def far_log():
    """What the far side has seen since the last call. A datagram of ours marks the end."""
    # Each call has a port of its own, so that a late mark cannot end the next one.
    port, started, marks = next(NEXT_MARK), time.monotonic(), 0
    while f"udp {port}" not in (lines := LOG.read_text().splitlines() if LOG.exists() else []):
        waited = time.monotonic() - started
        if waited > 90:
            raise TimeoutError("the far side has stopped logging")
        # After a flood the far side's buffer is full, and the mark can be dropped.
        if waited >= 2 * marks:
            marks += 1
            with socket.socket(type=socket.SOCK_DGRAM) as mark:
                mark.sendto(b"", (FAR, port))
        time.sleep(0.01)
    LOG.write_text("")
    return [line for line in lines if line not in MARK_LINES]


def python(source):
    return f"python3 -c {shlex.quote(source)}"


class Scene(unittest.TestCase):
    def setUp(self):
        self.home = Path(tempfile.mkdtemp(dir="/mnt"))
        self.root = self.home / "code/web"
        self.root.mkdir(parents=True)
        self.addCleanup(shutil.rmtree, self.home, ignore_errors=True)
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}
        self.env |= dict.fromkeys(CERTIFICATES, "/mnt/ca.pem") | {"GIT_CONFIG_NOSYSTEM": "1"}
        self.env |= {f"GIT_{who}_{what}": "test" for who in ["AUTHOR", "COMMITTER"] for what in ["NAME", "EMAIL"]}

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def call(self, command):
        return subprocess.run(
            command, cwd=self.root, env=self.env, input="", capture_output=True, text=True, timeout=600, check=False
        )

    def bare(self, line):
        ran = self.call(["sh", "-ec", line])
        self.assertEqual(ran.returncode, 0, ran.stdout + ran.stderr)
        return ran.stdout

    def fenced(self, flags, line):
        return self.call(["fenced", "--report", "/mnt/report.json", *flags.split(), "-c", line])

    def blocks(self):
        blocked = json.loads(Path("/mnt/report.json").read_text())["blocked"]
        return {(block["rule"], block["target"]) for block in blocked if not block["noise"]}

    def assert_works(self, flags, line, output="hello\n"):
        ran = self.fenced(flags, line)
        self.assertEqual((ran.returncode, ran.stdout, self.blocks()), (0, output, set()), ran.stderr)

    def assert_stopped(self, flags, line, target):
        """Fenced, the far side sees nothing. Bare, it does."""
        far_log()
        ran = self.fenced(flags, line)
        seen = far_log()
        # A listed name is looked up for real, whatever the command then does with the address.
        if "--host web.test" in flags and "web.test" in line:
            seen = [packet for packet in seen if packet not in ["udp 53", "query web.test"]]
        self.assertEqual(seen, [], ran.stderr)
        if target:
            self.assertIn(("network", target), self.blocks(), ran.stderr)
            self.assertIn(target, ran.stderr)
        self.call(["sh", "-c", line])
        self.assertNotEqual(far_log(), [], "the bare control did not get through")
        return ran
