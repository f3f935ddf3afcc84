"""What gets out, and what does not."""

import os
import socket
import subprocess
import time
from pathlib import Path

from scene import FAR, LOG, Scene, far_log, python

GET = "curl -sSf --max-time 60"
RESTRICTED = ["--network off", "--host web.test --host web.test:80"]
ROUNDS = os.environ.get("RACE_ROUNDS", "20000")
PROXY = "http://me:p%40ss@proxy.test:3128"


def sending(kind, call, family="AF_INET"):
    return python(f"from socket import *\ns = socket({family}, {kind})\n{call}")


class Refused(Scene):
    def test_by_name_and_by_every_form_of_address(self):
        for flags in RESTRICTED:
            for line, target in [
                (f"{GET} https://other.test/hello", "other.test:443"),
                (f"{GET} http://web.test:3128/hello", "web.test:3128"),
                (f"{GET} http://pinned.test/hello", "pinned.test:80"),
                (f"{GET} http://10.9.0.2/hello", "10.9.0.2:80"),
                (f"{GET} 'http://[2001:db8::2]/hello'", "[2001:db8::2]:80"),
                (sending("SOCK_STREAM", "s.connect(('::ffff:10.9.0.2', 80))", "AF_INET6"), "10.9.0.2:80"),
                ("getent hosts secret.other.test", "secret.other.test:53"),
            ]:
                with self.subTest(flags=flags, line=line):
                    self.assert_stopped(flags, line, target)

    def test_by_other_protocols(self):
        to = "('10.9.0.2', 80)"
        for flags in RESTRICTED:
            for line, target in [
                (sending("SOCK_DGRAM", f"s.sendto(b'x', {to})"), "10.9.0.2:80"),
                (sending("SOCK_DGRAM", f"s.connect({to}); s.send(b'x')"), "10.9.0.2:80"),
                (sending("SOCK_DGRAM", f"s.sendmsg([b'x'], [], 0, {to})"), None),
                (sending("SOCK_DGRAM", f"s.sendmsg([b'x'], [], 0, ('{FAR}', 53))"), None),
                (sending("SOCK_STREAM", f"s.sendto(b'x', MSG_FASTOPEN, {to})"), "10.9.0.2:80"),
                (sending("SOCK_STREAM", f"s.sendmsg([b'x'], [], MSG_FASTOPEN, {to})"), None),
                (sending("SOCK_STREAM", f"s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'near'); s.connect({to})"), None),
            ]:
                with self.subTest(flags=flags, line=line):
                    self.assert_stopped(flags, line, target)

    def test_by_mptcp(self):
        line = sending("SOCK_STREAM, 262", "s.connect(('10.9.0.2', 80))")
        if self.call(["sh", "-c", line]).returncode:
            self.skipTest("this kernel has no MPTCP")
        self.assertIn("Protocol not supported", self.assert_stopped(RESTRICTED[1], line, None).stderr)

    def test_with_a_wrong_name_in_tls_or_none(self):
        self.assert_stopped("--host web.test", f"{GET} --connect-to other.test:443:web.test:443 https://other.test/", "other.test:443")
        ran = self.assert_stopped("--host web.test", f"{GET} http://web.test:443/", "web.test:443")
        self.assertNotIn("fenced allow", ran.stderr)

    def test_from_a_thread_that_keeps_rewriting_the_address(self):
        self.bare("cc -O1 -pthread -o race /mnt/race.c")
        self.assert_stopped("--host web.test", f"./race 10.9.0.2 80 {ROUNDS}", "10.9.0.2:80")
        with socket.create_server(("127.0.0.1", 0), backlog=1) as outside:
            outside.setblocking(False)
            line = f"./race 127.0.0.1 {outside.getsockname()[1]} {ROUNDS}"
            for prefix in [["fenced", "--network", "off"], ["fenced-shell"]]:
                self.write("fenced.toml", "network = 'off'")
                self.assertIn("fenced: blocked", self.call([*prefix, "-c", line]).stderr)
                self.assertRaises(BlockingIOError, outside.accept)
            self.bare(line)
            outside.accept()[0].close()

    def test_a_name_that_leads_to_this_machine_or_under_a_wildcard_to_a_private_address(self):
        with socket.create_server(("", 0)) as outside:
            outside.setblocking(False)
            for name in [f"{name}.test:{outside.getsockname()[1]}" for name in ["self", "loop"]]:
                self.fenced(f"--host {name}", f"{GET} http://{name}/")
                self.assertEqual(self.blocks(), {("network", name)})
                self.assertRaises(BlockingIOError, outside.accept)
        line = f"{GET} https://private.wild.test/hello"
        far_log()
        self.assertIn("fenced allow --host private.wild.test", self.fenced("--host *.wild.test", line).stderr)
        self.assertNotIn("tcp 443", far_log())
        self.assert_works("--host private.wild.test", line)

    def test_other_machines_cannot_reach_a_server(self):
        line = python(
            "from socket import *\nserver = create_server(('', 0), family=AF_INET6, dualstack_ipv6=True)\n"
            f"far = create_connection(('{FAR}', 7001))\nfar.send(b'%d\\n' % server.getsockname()[1])\nprint(far.recv(9).decode())"
        )
        self.assertEqual(self.bare(line), "reached\n")
        self.assert_works(f"--host {FAR}:7001", line, "refused\n")

    def test_with_no_supervisor(self):
        ran = self.assert_stopped("--kernel-only --network off", f"{GET} http://10.9.0.2/hello", None)
        self.assertIn("servers on localhost fail too", ran.stderr)


class Allowed(Scene):
    def test_names_wildcards_ports_and_addresses(self):
        for entry, url in [
            ("WEB.test.", "https://web.test"),
            ("*.wild.test", "https://a.wild.test"),
            ("web.test:80", "http://web.test"),
            ("pinned.test", "https://pinned.test"),
            ("git.corp.test:80", "http://git"),
            ("git:80", "http://git"),
            ("10.9.0.2:80", "http://10.9.0.2"),
            ("[2001:db8::2]:80", "http://[2001:db8::2]"),
        ]:
            with self.subTest(entry):
                self.assert_works(f"--host {entry}", f"{GET} '{url}/hello'")

    def test_a_listed_name_has_its_real_address_by_every_kind_of_lookup(self):
        address = python("import socket; print(socket.gethostbyname('web.test'))")
        self.assert_works("--host web.test", address, f"{FAR}\n")
        self.assert_works("--host web.test", f"RES_OPTIONS=use-vc {address}", f"{FAR}\n")
        text = "node -e \"require('dns').resolveTxt('_spf.web.test', (error, found) => console.log(found[0][0]))\""
        self.assert_works("--host web.test", text)

    def test_tls_with_no_server_name_reaches_a_listed_host(self):
        script = "const s = require('tls').connect(443, 'web.test', () => { console.log('hello'); s.destroy() })"
        self.assert_works("--host web.test", f'node -e "{script}"')

    def test_an_audit_names_the_host_and_lets_the_connection_through(self):
        ran = self.fenced("--audit --network hosts", f"{GET} https://other.test/hello")
        self.assertEqual((ran.stdout, self.blocks()), ("hello\n", {("network", "other.test:443")}), ran.stderr)

    def test_the_cards_line_mends_a_run_that_is_going(self):
        line = f"until {GET} http://web.test/hello 2>/dev/null; do touch refused; sleep 0.1; done"
        command = ["fenced", "--network", "hosts", "--timeout", "60s", "-c", line]
        with subprocess.Popen(command, cwd=self.root, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
            while not (self.root / "refused").exists() and run.poll() is None:
                time.sleep(0.01)
            self.bare("fenced allow --host web.test:80")
            output, card = run.communicate()
        self.assertEqual(output, "hello\n")
        self.assertRegex(card, r"connect +web.test:80 +curl")

    def test_learn_lists_the_hosts(self):
        line = f"{GET} https://web.test/hello http://other.test/hello"
        ran = self.fenced("--learn --network hosts", line)
        self.assertIn('hosts = ["other.test:80", "web.test"]', ran.stderr)
        self.assertEqual(ran.stdout, "hello\n" * 2)
        self.bare("fenced allow --last")
        self.assert_works("--network hosts", line, "hello\n" * 2)

    def test_what_was_sent_just_before_the_exit_arrives(self):
        far_log()
        self.assert_works("--host web.test:7000", sending("SOCK_STREAM", "s.connect(('web.test', 7000)); s.sendall(bytes(3 << 20))"), "")
        deadline = time.monotonic() + 60
        while "received" not in LOG.read_text() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertIn(f"received {3 << 20}", far_log())

    def test_a_host_that_is_down_is_not_called_a_block(self):
        ran = self.fenced("--host web.test:81 --host gone.test", f"{GET} http://web.test:81/ https://gone.test/")
        self.assertEqual(self.blocks(), set())
        self.assertIn("web.test:81 may be lost: Connection refused", ran.stderr)
        self.assertIn("found no address for gone.test", ran.stderr)

    def test_data_for_a_host_that_is_down_is_not_lost_in_silence(self):
        ran = self.fenced("--host web.test:81", "bash -c 'echo data >/dev/tcp/web.test/81' || true")
        self.assertIn("web.test:81 may be lost", ran.stderr)
        self.assertIn('"undelivered":{"web.test:81"', Path("/mnt/report.json").read_text())

    def test_a_server_can_sort_its_addresses_and_take_the_machines_own(self):
        line = python(
            "from socket import *\ngetaddrinfo(None, 80)\ngetaddrinfo(None, 80, flags=AI_PASSIVE)\n"
            "s = create_server(('203.0.113.1', 0))\ncreate_connection(('203.0.113.1', s.getsockname()[1]))\nprint('hello')"
        )
        self.write("fenced.toml", "hosts = ['web.test']")
        self.assert_works("--network off", line)
        self.assertEqual(self.fenced("--network off", "true").stderr, "")

    def test_learn_lists_a_name_that_was_only_looked_up(self):
        self.assertIn('hosts = ["web.test"]', self.fenced("--learn --network hosts", "getent hosts web.test").stderr)

    def test_the_users_proxy_is_chained_to_and_is_no_way_round(self):
        self.env |= {"https_proxy": PROXY, "http_proxy": PROXY}
        for options in ["", "--noproxy '*'"]:
            for entry, url in [("inner.test", "https://inner.test"), ("inner.test:80", "http://inner.test")]:
                far_log()
                self.assert_works(f"--host {entry}", f"{GET} {options} {url}/hello")
                self.assertIn(f"proxied inner.test:{80 if ':' in entry else 443}", far_log())
        for url, target in [("https://other.test", "other.test:443"), ("http://other.test", "other.test:80")]:
            self.assert_stopped("--host inner.test --host proxy.test:3128", f"{GET} {url}/hello", target)
        self.env["no_proxy"] = "web.test"
        far_log()
        self.assert_works("--host web.test", f"{GET} https://web.test/hello")
        self.assertNotIn("tcp 3128", far_log())

    def test_the_relay_holds_many_connections_at_once(self):
        many = python(
            "from socket import *\nall = [create_connection(('web.test', 80)) for _ in range(200)]\n"
            "for s in all: s.sendall(b'GET /hello HTTP/1.0\\r\\n\\r\\n')\n"
            "print(sum(s.makefile().read().endswith('hello\\n') for s in all))"
        )
        self.assert_works("--host web.test:80", many, "200\n")
