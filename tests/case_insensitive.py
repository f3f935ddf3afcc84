"""Mounts a folder so that names are compared without case, as on a Mac: SOURCE MOUNT-POINT."""

import os
import sys
import time

from fusepy import FUSE, Operations

STAT_FIELDS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks")
STATVFS_FIELDS = ("f_bsize", "f_frsize", "f_blocks", "f_bfree", "f_bavail", "f_namemax")


def real(path):
    """Each name is the one in its folder that equals it but for case, if there is one."""
    found = sys.argv[1]
    for name in filter(None, path.split("/")):
        if not os.path.lexists(f"{found}/{name}") and os.path.isdir(found):
            name = next((other for other in os.listdir(found) if other.lower() == name.lower()), name)
        found += "/" + name
    return found


def as_spelled(path):
    return real(os.path.dirname(path)) + "/" + os.path.basename(path)


class Volume(Operations):
    use_ns = True

    def getattr(self, path, handle=None):
        found = os.lstat(real(path)) if handle is None else os.fstat(handle)
        times = {f"st_{kind}time": getattr(found, f"st_{kind}time_ns") for kind in "amc"}
        return times | {field: getattr(found, field) for field in STAT_FIELDS}

    def statfs(self, path):
        return {field: getattr(os.statvfs(real(path)), field) for field in STATVFS_FIELDS}

    def rename(self, old, new):
        # The name that is replaced takes the new spelling.
        os.rename(real(old), real(new))
        os.rename(real(new), as_spelled(new))

    def utimens(self, path, times=None):
        os.utime(real(path), ns=times or (time.time_ns(),) * 2, follow_symlinks=False)

    def readdir(self, path, handle):
        return [".", "..", *os.listdir(real(path))]

    def create(self, path, mode):
        return os.open(real(path), os.O_RDWR | os.O_CREAT, mode)

    def open(self, path, flags):
        return os.open(real(path), flags & ~os.O_APPEND)

    def read(self, path, size, offset, handle):
        return os.pread(handle, size, offset)

    def write(self, path, data, offset, handle):
        return os.pwrite(handle, data, offset)

    def release(self, path, handle):
        os.close(handle)

    def link(self, new, old):
        os.link(real(old), real(new), follow_symlinks=False)

    def symlink(self, new, target):
        os.symlink(target, real(new))


for call, name in [(os.chmod, "chmod"), (os.lchown, "chown"), (os.mkdir, "mkdir"), (os.rmdir, "rmdir"),
                   (os.unlink, "unlink"), (os.mknod, "mknod"), (os.readlink, "readlink")]:
    setattr(Volume, name, lambda self, path, *rest, call=call: call(real(path), *rest))
Volume.truncate = lambda self, path, length, handle=None: os.truncate(real(path), length)

os.umask(0)
FUSE(Volume(), sys.argv[2], foreground=True, nothreads=True, use_ino=True, hard_remove=True,
     entry_timeout=0, attr_timeout=0)
