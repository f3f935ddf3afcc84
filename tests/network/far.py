"""The far side: a name server, web servers, a proxy and sshd. It logs each packet that reaches it."""

import base64
import functools
import http.server
import os
import select
import shutil
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
from pathlib import Path

FAR = "203.0.113.2"
ADDRESSES = {"private.wild.test": "10.9.0.2", "self.test": "203.0.113.1", "loop.test": "127.0.0.1"}
NAMES = ["web.test", "other.test", "a.wild.test", "private.wild.test", "pinned.test", "inner.test", "git.corp.test"]
LOGIN = "Basic " + base64.b64encode(b"me:p@ss").decode()
WEB = Path("/mnt/web")


def log(line):
    with open("/mnt/far.log", "a") as file:
        file.write(line + "\n")


def sniff(tap):
    """Logs whatever starts a conversation. Neighbour discovery goes on by itself."""
    while True:
        packet, (_, protocol, direction, *_) = tap.recvfrom(100)
        if direction == socket.PACKET_OUTGOING or protocol not in (0x0800, 0x86DD):
            continue
        kind, rest = (packet[9], packet[20:]) if protocol == 0x0800 else (packet[6], packet[40:])
        if kind == socket.IPPROTO_TCP and rest[13] & 0x12 == 0x02 or kind == socket.IPPROTO_UDP:
            log(f"{'tcp' if kind == socket.IPPROTO_TCP else 'udp'} {int.from_bytes(rest[2:4], 'big')}")
        elif protocol == 0x0800 and kind != socket.IPPROTO_TCP:
            log(f"protocol {kind}")


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, server = self.request
        end, labels = 12, []
        if len(query) <= end:
            return
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode())
            end += 1 + query[end]
        name = ".".join(labels)
        log(f"query {name}")
        # Only the proxy knows inner.test.
        exists = name in [*NAMES, *ADDRESSES, "proxy.test"] and name != "inner.test"
        has_answer = exists and query[end + 1 : end + 3] == b"\0\1"
        reply = query[:2] + struct.pack(">5H", 0x8180 if exists else 0x8183, 1, has_answer, 0, 0) + query[12 : end + 5]
        if has_answer:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(ADDRESSES.get(name, FAR))
        elif name == "_spf.web.test" and query[end + 1 : end + 3] == b"\0\x10":
            reply = query[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0) + query[12 : end + 5]
            reply += struct.pack(">3HIH", 0xC00C, 16, 1, 60, 6) + b"\5hello"
        server.sendto(reply, self.client_address)


class Web(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path != "/gigabyte":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", str(1 << 30))
        self.end_headers()
        block = bytes(1 << 20)
        for _ in range(1024):
            self.wfile.write(block)

    def do_CONNECT(self):
        log(f"proxied {self.path}")
        if self.headers["Proxy-Authorization"] != LOGIN:
            return self.send_error(407)
        with socket.create_connection((FAR, int(self.path.rsplit(":")[-1]))) as host:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {host: self.connection, self.connection: host}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Counter(socketserver.StreamRequestHandler):
    """Takes its time before it reads, and logs how much came."""

    def handle(self):
        threading.Event().wait(0.5)
        log(f"received {len(self.rfile.read())}")


class Caller(socketserver.StreamRequestHandler):
    """Connects back to the port that it is told, and says how that went."""

    def handle(self):
        with socket.socket() as back:
            failure = back.connect_ex(("203.0.113.1", int(self.rfile.readline())))
        self.wfile.write(b"refused" if failure else b"reached")


class Server(socketserver.ThreadingTCPServer):
    address_family, request_queue_size, daemon_threads = socket.AF_INET6, 2048, True

    def handle_error(self, *_):
        pass


def main():
    os.chdir("/mnt")
    WEB.mkdir()
    (WEB / "hello").write_text("hello\n")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = ",".join(f"DNS:{name}" for name in NAMES)
    for line in [
        f"{new} -subj /CN=authority -keyout ca.key -out ca.pem",
        (
            f"{new} -subj /CN=far -keyout far.key -out far.pem -CA ca.pem -CAkey ca.key"
            f" -addext basicConstraints=CA:FALSE -addext subjectAltName={names}"
        ),
    ]:
        subprocess.run(line.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("far.pem", "far.key")
    web = functools.partial(Web, directory=WEB)
    servers = [Server(("::", port), handler) for port, handler in [(443, web), (80, web), (3128, web), (7000, Counter), (7001, Caller)]]
    servers[0].socket = tls.wrap_socket(servers[0].socket, server_side=True, do_handshake_on_connect=False)
    for server in [*servers, socketserver.UDPServer((FAR, 53), Names)]:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    if sshd := shutil.which("sshd"):
        for key in ["host", "id"]:
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        options = ["HostKey=/mnt/host", "AuthorizedKeysFile=/mnt/id.pub", "StrictModes=no", "PidFile=none"]
        as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
        # This is a setting of the far namespace alone.
        Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
        subprocess.Popen([*as_user, sshd, "-D", "-f", "/dev/null", *(f"-o{option}" for option in options)])
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
    tap.bind(("far", 0))
    Path("ready").write_text("\n")
    if sys.argv[1] == "bench":
        tap.close()
        threading.Event().wait()
    sniff(tap)


main()
