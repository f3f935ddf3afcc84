"""Publishes small packages on the far side's web server."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from scene import WEB

REGISTRY = "https://web.test"


def publish(path, content):
    (WEB / path).parent.mkdir(parents=True, exist_ok=True)
    (WEB / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def tarball(top, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry, content = tarfile.TarInfo(f"{top}/{name}"), text if isinstance(text, bytes) else text.encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def npm(name, files, **fields):
    manifest = {"name": name, "version": "1.0.0", **fields}
    packed = tarball("package", {"package.json": json.dumps(manifest), **files})
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
    version = manifest | {"dist": {"tarball": f"{REGISTRY}/npm/{name}.tgz", "integrity": integrity}}
    publish(f"npm/{name}.tgz", packed)
    publish(f"npm/{name}", json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}))


def wheel_files(name, source):
    info = f"{name}-1.0.dist-info"
    return {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


def pypi(name, file, content):
    publish(f"simple/{name}/{file}", content)
    publish(f"simple/{name}/index.html", f'<!DOCTYPE html><a href="{file}">{file}</a>')


def crate(name, source):
    packed = tarball(f"{name}-1.0.0", {"Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"', "src/lib.rs": source})
    entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(packed).hexdigest()}
    publish("cargo/config.json", json.dumps({"dl": f"{REGISTRY}/cargo/files"}))
    publish(f"cargo/{name[:2]}/{name[2:4]}/{name}", json.dumps(entry))
    publish(f"cargo/files/{name}/1.0.0/download", packed)


def go_module(path):
    module = f"module {path}\n"
    publish(f"go/{path}/@v/v1.0.0.info", '{"Version": "v1.0.0"}')
    publish(f"go/{path}/@v/v1.0.0.mod", module)
    publish(f"go/{path}/@v/v1.0.0.zip", zipped({f"{path}@v1.0.0/go.mod": module}))
