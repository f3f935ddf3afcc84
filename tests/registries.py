#!/usr/bin/env python3
"""Under `untrusted` and `strict`, each package manager asks the registry in its settings, and sends no token.

Run it with fenced and the tools on PATH. The registry is a server on loopback that has no package.
"""

import os
import shutil
import subprocess
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PACKAGE = '{"private": true, "dependencies": {"wanted": "1.0.0"}}'
NPMRC = "registry=http://HOST/\n//HOST/:_authToken=made-up\nalways-auth=true\n"
PYPROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["wanted"]\n'
POM = """<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
<parent><groupId>own</groupId><artifactId>wanted</artifactId><version>1</version><relativePath/></parent></project>"""
MAVEN = """<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>http://HOST/</url></mirror></mirrors>
<servers><server><id>own</id><username>me</username><password>made-up</password></server></servers></settings>"""
GRADLE_INIT = """allprojects { repositories { maven { url = "http://HOST/"; allowInsecureProtocol = true
credentials { username = "me"; password = "made-up" } } } }"""
GRADLE_BUILD = """configurations { own }
dependencies { own "own:wanted:1" }
tasks.register("fetch") { def found = configurations.own; doLast { found.resolve() } }"""
CARGO = '[source.crates-io]\nreplace-with = "own"\n[registries.own]\nindex = "sparse+http://HOST/"\ntoken = "made-up"\n'


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.path}\n{self.headers}")
        # Maven and Gradle send a login only when they are asked for one.
        asks = ".pom" in self.path and "Authorization" not in self.headers
        self.send_response(401 if asks else 404)
        self.send_header("WWW-Authenticate", 'Basic realm="own"')
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Registries(unittest.TestCase):
    def check(self, line, files, variables=None):
        """A file's name starts in home. HOST stands for the registry."""
        for profile in ["untrusted", "strict"]:
            with self.subTest(profile), ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
                server.requests = []
                threading.Thread(target=server.serve_forever, daemon=True).start()
                try:
                    output = self.run_fenced(profile, f"127.0.0.1:{server.server_port}", line, files, variables or {})
                finally:
                    server.shutdown()
                self.assertTrue(server.requests, output)
                # The second is "me:made-up" in base64.
                self.assertNotRegex("".join(server.requests), "made-up|bWU6bWFkZS11cA")
                self.assertNotIn("(hidden)", output)

    def run_fenced(self, profile, host, line, files, variables):
        home = Path(tempfile.mkdtemp(prefix="fenced-registries.", dir=Path.home()))
        self.addCleanup(shutil.rmtree, home, ignore_errors=True)
        (home / "app").mkdir()
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text.replace("HOST", host))
        environment = {name: value.replace("HOST", host) for name, value in variables.items()}
        # Java takes its home from the account, not from HOME.
        environment |= {"HOME": str(home), "PATH": os.environ["PATH"], "JAVA_TOOL_OPTIONS": f"-Duser.home={home}"}
        # The list keeps a tool that has lost its settings from reaching a public registry.
        command = ["fenced", "--profile", profile, "--host", host, "--timeout", "2m", "-c", line]
        ran = subprocess.run(command, cwd=home / "app", env=environment, capture_output=True, text=True, check=False)
        return ran.stdout + ran.stderr

    def test_npm(self):
        self.check("npm install", {"app/package.json": PACKAGE, ".npmrc": NPMRC})

    def test_pnpm(self):
        self.check("pnpm install", {"app/package.json": PACKAGE, ".npmrc": NPMRC})

    def test_yarn(self):
        self.check("yarn install", {"app/package.json": PACKAGE, ".npmrc": NPMRC, ".yarnrc": 'registry "http://HOST/"'})

    def test_bun(self):
        bunfig = '[install]\nregistry = { url = "http://HOST/", token = "made-up" }'
        self.check("bun install", {"app/package.json": PACKAGE, ".bunfig.toml": bunfig})

    def test_pip(self):
        line = "/usr/bin/python3 -m venv env && env/bin/pip download --no-input wanted"
        self.check(line, {".config/pip/pip.conf": "[global]\nindex-url = http://me:made-up@HOST/simple"})

    def test_uv(self):
        settings = '[[index]]\nurl = "http://me:made-up@HOST/simple"\ndefault = true'
        line = "uv lock --python /usr/bin/python3"
        self.check(line, {"app/pyproject.toml": PYPROJECT, ".config/uv/uv.toml": settings})
        self.check(line, {"app/pyproject.toml": PYPROJECT}, {"UV_DEFAULT_INDEX": "http://me:made-up@HOST/simple"})

    def test_poetry(self):
        source = '[tool.poetry]\npackage-mode = false\n[[tool.poetry.source]]\nname = "own"\nurl = "http://HOST/simple"'
        login = '[http-basic.own]\nusername = "me"\npassword = "made-up"'
        self.check("poetry lock", {"app/pyproject.toml": PYPROJECT + source, ".config/pypoetry/auth.toml": login})

    def test_cargo(self):
        manifest = '[package]\nname = "app"\nedition = "2021"\n[dependencies]\nwanted = "1"'
        self.check("cargo fetch", {"app/Cargo.toml": manifest, "app/src/lib.rs": "", ".cargo/config.toml": CARGO})

    def test_go(self):
        files = {"app/go.mod": "module app", ".config/go/env": "GOPROXY=http://me:made-up@HOST"}
        self.check("go mod download example.test/wanted@v1.0.0", files)

    def test_maven(self):
        self.check("mvn -B -q validate", {"app/pom.xml": POM, ".m2/settings.xml": MAVEN})

    def test_gradle(self):
        files = {"app/build.gradle": GRADLE_BUILD, "app/settings.gradle": "", ".gradle/init.d/own.gradle": GRADLE_INIT}
        self.check("gradle -q --no-daemon fetch", files)


if __name__ == "__main__":
    unittest.main(verbosity=2)
