"""The network's speed figures: `tests/network/run bench`, with a release build on PATH."""

import json
import random
import shlex
import shutil
import statistics
import time

import packages
from scene import Scene, python

FENCED = ["fenced", "--host", "web.test", "--host", "web.test:80", "--"]
LOOPBACK = """from socket import *
server = create_server(("127.0.0.1", 0))
at = server.getsockname()
for _ in range(10000):
    with create_connection(at):
        server.accept()[0].close()"""
AT_ONCE = """import os, re, resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
all = [socket.create_connection(("web.test", 80)) for _ in range(1000)]
for one in all:
    one.sendall(b"GET /hello HTTP/1.1\\r\\nHost: web.test\\r\\n\\r\\n")
assert all[-1].recv(1) and min(len(one.recv(1)) for one in all)
monitor = open(f"/proc/{os.getppid()}/status").read()
launcher = open(f"/proc/{re.search(r'PPid:.(.*)', monitor)[1]}/status").read()
print(sum(int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]) for status in [monitor, launcher]) * 1024 / 1e6)"""


def compare(scene, name, rounds, command, fenced=FENCED, baseline=(), before="true"):
    """Prints the median of the ratios within each round."""
    ratios, bare = [], []
    for turn in range(rounds + 1):
        seconds = {}
        for way, prefix in random.sample([("fenced", fenced), ("bare", baseline)], 2):
            scene.bare(before)
            started = time.perf_counter()
            ran = scene.call([*prefix, *command])
            seconds[way] = time.perf_counter() - started
            scene.assertEqual((ran.returncode, "fenced:" in ran.stderr), (0, False), ran.stderr)
        if turn:
            ratios.append(seconds["fenced"] / seconds["bare"])
            bare.append(seconds["bare"])
    print(f"{name}: {statistics.median(ratios):.2f} x {statistics.median(bare) * 1000:.1f} ms, {rounds} rounds", flush=True)


def main():
    scene = Scene()
    scene.setUp()
    if shutil.which("bwrap"):
        bwrap = shlex.split("bwrap --ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp --unshare-pid --die-with-parent")
        bwrap += ["--bind", scene.root, scene.root]
        compare(scene, "start-up, against bubblewrap", 200, ["true"], baseline=bwrap)
    compare(scene, "10,000 loopback connections", 9, ["python3", "-c", LOOPBACK])
    compare(scene, "1 GiB over TLS", 7, ["curl", "-sSf", "-o", "/dev/null", "https://web.test/gigabyte"])
    compare(scene, "1 GiB in the clear", 7, ["curl", "-sSf", "-o", "/dev/null", "http://web.test/gigabyte"])
    names = [f"package-{number}" for number in range(200)]
    for name in names:
        packages.npm(name, {f"lib/{file}.js": f"module.exports = '{name}'" * 50 for file in range(20)})
    scene.write("package.json", json.dumps({"dependencies": dict.fromkeys(names, "1.0.0")}))
    scene.write(".npmrc", f"registry={packages.REGISTRY}/npm/\ncafile=/mnt/ca.pem\naudit=false\nupdate-notifier=false")
    scene.bare("npm install")
    compare(scene, "npm ci, with no cache", 15, ["npm", "ci"], before="rm -rf node_modules ~/.npm/*")
    megabytes = scene.call([*FENCED, "sh", "-c", f"exec {python(AT_ONCE)}"])
    print(f"1,000 connections at once: {float(megabytes.stdout):.1f} MB", megabytes.stderr)


main()
