"""Real clients, with no proxy variable. Each works where its host is listed, and gets nothing out where not."""

import packages
from packages import REGISTRY
from scene import WEB, Scene

SSH = "ssh -F none -i /mnt/id -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR"


class Clients(Scene):
    def check(self, line, host="web.test:443", output="hello\n"):
        fresh = f'export XDG_CACHE_HOME="$(mktemp -d)" CARGO_HOME="$(mktemp -d)"; cd "$(mktemp -d)"; cp -r {self.root}/. .; {line}'
        self.assert_works(f"--host {host}", fresh, output)
        self.assert_stopped("--host other.test", fresh, host)

    def test_git(self):
        self.bare(f"git init -q; echo hello > a; git add a; git commit -qm a; git clone -q --bare . {WEB}/r.git; rm -rf .git")
        self.bare(f"git -C {WEB}/r.git update-server-info")
        self.check(f"git clone -q {REGISTRY}/r.git && cat r/a")
        self.check(f"GIT_SSH_COMMAND='{SSH}' git clone -q user@web.test:{WEB}/r.git && cat r/a", "web.test:22")

    def test_npm(self):
        packages.npm("greeting", {"index.js": "console.log('hello')"})
        self.write("package.json", "{}")
        options = f"--loglevel error --registry {REGISTRY}/npm/ --cafile /mnt/ca.pem --cache cache --no-audit --no-update-notifier --fetch-retries 0"
        self.check(f"npm install {options} greeting >&2 && node -r greeting -e 0")

    def test_nodes_fetch_and_its_own_resolver(self):
        self.check(f"node -e \"fetch('{REGISTRY}/hello').then(r => r.text()).then(t => process.stdout.write(t))\"")
        get = "([host]) => http.get({host, path: '/hello'}, r => r.pipe(process.stdout))"
        self.check(f"node -e \"dns.promises.resolve4('web.test').then({get})\"", "web.test:80")

    def test_pip_and_uv(self):
        packages.pypi("greeting", "greeting-1.0-py3-none-any.whl", packages.zipped(packages.wheel_files("greeting", "print('hello')")))
        self.bare("python3 -m venv ~/venv")
        options = f"-q --index-url {REGISTRY}/simple --target . greeting && python3 -m greeting"
        self.check(f"~/venv/bin/pip --disable-pip-version-check --retries 0 install {options}")
        self.check(f"UV_HTTP_RETRIES=0 uv pip install --python ~/venv/bin/python {options}")

    def test_cargo(self):
        packages.crate("greeting", 'pub const TEXT: &str = "hello";')
        self.write("Cargo.toml", '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ngreeting = {version = "1", registry = "far"}')
        self.write(".cargo/config.toml", f'net.retry = 0\nregistries.far.index = "sparse+{REGISTRY}/cargo/"')
        self.write("src/main.rs", 'fn main() { println!("{}", greeting::TEXT) }')
        self.check("cargo run -q")

    def test_go(self):
        packages.go_module("web.test/greeting")
        self.check(f"GOPATH=$PWD GOPROXY={REGISTRY}/go GOSUMDB=off go mod download web.test/greeting@v1.0.0", output="")

    def test_java(self):
        self.bare("keytool -importcert -noprompt -file /mnt/ca.pem -keystore trusted -storepass secret")
        body = f'new java.net.URL("{REGISTRY}/hello").openStream().transferTo(System.out);'
        self.write("Get.java", f"class Get {{ public static void main(String[] a) throws Exception {{ {body} }} }}")
        self.check("java -Djavax.net.ssl.trustStore=trusted -Djavax.net.ssl.trustStorePassword=secret Get.java")

    def test_a_static_musl_program(self):
        self.bare("musl-gcc -static -o get /mnt/get.c")
        self.check("./get web.test", "web.test:80")
