#!/usr/bin/env python3
"""Real runaways beside a bystander, in a cgroup and on a small disk that are made for each run.

Run it as root, with `fenced` on PATH where any user can execute it. The commands run as an ordinary user.
ROUNDS sets how often each runaway is tried. `tests/runaways.py bench` prints figures instead.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

# Each run has a user of its own, since the zombies of the last one still count towards that user's limit.
USERS = itertools.count(55000)
MEMORY_MIB, PROCESSES, DISK_MIB = 1024, 600, 512
ROUNDS = int(os.environ.get("ROUNDS", "2"))
CGROUPS = Path("/sys/fs/cgroup")

# It holds more memory than any one of eight runaways gets, and keeps forking and writing.
BYSTANDER = """
import os, select, sys
held = b"x" * (200 << 20)
print("ready", flush=True)
failures = 0
while not select.select([sys.stdin], [], [], 0.02)[0]:
    try:
        with open(f"../bystander-{os.urandom(4).hex()}", "wb") as file:
            file.write(held[:8192])
        if os.posix_spawn("/bin/true", ["true"], {}):
            os.wait()
    except OSError:
        failures += 1
print(failures)
"""


def own_cgroup(controller):
    """The folder under which a new cgroup stays within the limits of this process."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        if controller in names.split(","):
            return CGROUPS / controller / path.lstrip("/")
    return CGROUPS


class Machine:
    """A cgroup with little memory and few processes, and a home on a small disk."""

    def __init__(self, memory_mib=MEMORY_MIB, processes=PROCESSES):
        self.user = next(USERS)
        self.limits = {"memory": memory_mib << 20, "pids": processes}

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            self.top = Path(undo.enter_context(tempfile.TemporaryDirectory(dir="/var/lib")))
            self.top.chmod(0o755)
            image, self.home = self.top / "image", self.top / "home"
            self.home.mkdir()
            subprocess.run(["mkfs.ext4", "-q", "-m0", image, f"{DISK_MIB}M"], check=True, capture_output=True)
            subprocess.run(["mount", "-o", "loop", image, self.home], check=True)
            undo.callback(subprocess.run, ["umount", "--lazy", self.home], check=True)
            self.project = self.home / "web"
            self.project.mkdir()
            for folder in (self.home, self.project):
                os.chown(folder, self.user, self.user)
            (self.top / "system.toml").touch()
            self.cgroups = {name: own_cgroup(name) / f"fenced-test-{os.getpid()}" for name in self.limits}
            for cgroup in set(self.cgroups.values()):
                cgroup.mkdir()
                undo.callback(self.remove, cgroup)
            memory = self.cgroups["memory"]
            names = ["memory.max", "memory.limit_in_bytes"]
            next(memory / name for name in names if (memory / name).exists()).write_text(str(self.limits["memory"]))
            (self.cgroups["pids"] / "pids.max").write_text(str(self.limits["pids"]))
            self.undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self.undo.close()

    @staticmethod
    def remove(cgroup):
        """Only this test's own processes have ever been put in the cgroup."""
        for _ in range(3000):
            for pid in (cgroup / "cgroup.procs").read_text().split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            with contextlib.suppress(OSError):
                return cgroup.rmdir()
            time.sleep(0.01)
        raise RuntimeError(f"{cgroup} stays in use")

    def start(self, *command, **options):
        """The command is not executed unless it has entered every cgroup."""
        enter = "".join(f"echo $$ > {cgroup}/cgroup.procs && " for cgroup in set(self.cgroups.values()))
        as_user = f'exec setpriv --reuid {self.user} --regid {self.user} --clear-groups "$@"'
        variables = {"PATH": os.environ["PATH"], "HOME": self.home, "FENCED_SYSTEM_CONFIG": self.top / "system.toml"}
        words = ["sh", "-c", enter + as_user, "sh", *map(str, command)]
        return subprocess.Popen(words, cwd=self.project, env=variables, text=True, **options)

    def run(self, *command):
        with tempfile.TemporaryFile("w+") as output:
            status = self.start(*command, stdout=output, stderr=output).wait(90)
            output.seek(0)
            return status, output.read()

    def fenced(self, *words):
        """The exit status, the card and the report's `limit`."""
        report = self.top / "reports/report.json"
        report.parent.mkdir(exist_ok=True)
        os.chown(report.parent, self.user, self.user)
        status, output = self.run("fenced", "--report", report, *words)
        return status, output, json.loads(report.read_text())["limit"]

    def kills(self):
        memory = self.cgroups["memory"]
        events = next(memory / name for name in ["memory.events", "memory.oom_control"] if (memory / name).exists())
        return int(dict(line.split() for line in events.read_text().splitlines())["oom_kill"])

    @contextlib.contextmanager
    def bystander(self):
        """Gives a list, which afterwards holds what has gone wrong for the bystander."""
        process = self.start("/usr/bin/python3", "-c", BYSTANDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout.readline() == "ready\n"
        damage = []
        yield damage
        failures = process.communicate(timeout=60)[0].strip()
        if failures != "0":
            damage.append(f"{failures} of its calls failed" if failures else "it was killed")
        if self.kills():
            damage.append("the kernel killed a process")


class Runaways(unittest.TestCase):
    def check(self, kind, bound, resource):
        with Machine() as machine, machine.bystander() as damage:
            machine.run("timeout", "10" if resource == "processes" else "30", RUNAWAY, kind, bound)
        self.assertTrue(damage, "the bare command did no damage")
        for _ in range(ROUNDS):
            with Machine() as machine, machine.bystander() as damage:
                status, card, limit = machine.fenced(RUNAWAY, kind, bound)
            self.assertEqual((status, damage), (123, []), card)
            self.assertEqual((limit["kind"], limit["program"]), (resource, "runaway"))
            self.assertIn(f"--max-{resource} off", card)

    def test_memory_by_one_process(self):
        self.check("memory", 2 * MEMORY_MIB, "memory")

    def test_memory_by_eight(self):
        self.check("memory8", 2 * MEMORY_MIB, "memory")

    def test_a_chain_of_forks(self):
        self.check("chain", 2 * PROCESSES, "processes")

    def test_a_tree_of_forks(self):
        self.check("tree", 2048, "processes")

    def test_one_big_file(self):
        self.check("big", 2 * DISK_MIB, "disk")

    def test_many_small_files(self):
        self.check("small", 2 * DISK_MIB, "disk")


class HealthyJobs(unittest.TestCase):
    def test_a_job_that_takes_most_of_the_memory_or_the_disk(self):
        for job in [("hold", MEMORY_MIB * 7 // 10), ("big", DISK_MIB * 7 // 10), ("tree", 256)]:
            with Machine() as machine:
                self.assertEqual(machine.fenced(RUNAWAY, *job), (0, "", None))

    def test_a_parallel_build_and_its_cleaning(self):
        with Machine() as machine:
            rules = ".PHONY: all\nall: $(shell seq -f %g.o 96)\n%.o:\n\techo 'int x$*;' | cc -x c -c -o $@ -\n"
            (machine.project / "Makefile").write_text(rules)
            line = "make -sj32 && mkdir -p node_modules && cp *.o node_modules && rm -rf node_modules *.o"
            self.assertEqual(machine.fenced("-c", line), (0, "", None))

    def test_a_job_beside_somebody_elses_runaway(self):
        for size, other in [(20, "memory"), (MEMORY_MIB * 4 // 10, "memory"), (20, "big"), (20, "tree")]:
            with Machine() as machine:
                line = f"{RUNAWAY} hold {size} & date > own; sleep 2; wait"
                job = machine.start("fenced", "-c", line)
                time.sleep(0.4)
                machine.run("timeout", "1", RUNAWAY, other, 2 * MEMORY_MIB)
                self.assertEqual(job.wait(60), 0, (size, other))


def processor_seconds(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def bench():
    for kind, flag, cap in [
        ("memory", "memory", 512 << 20),
        ("memory8", "memory", 512 << 20),
        ("chain", "processes", 200),
        ("tree", "processes", 200),
        ("big", "disk", 100 << 20),
        ("small", "disk", 100 << 20),
    ]:
        ratios = []
        for _ in range(5):
            with Machine(4096, 4096) as machine:
                ratios.append(machine.fenced(f"--max-{flag}", cap, RUNAWAY, kind, 2048)[2]["used"] / cap)
        print(f"{kind}: found at {statistics.median(ratios):.2f} × the cap, at most {max(ratios):.2f}")
    caps = ["--max-memory", "3GiB", "--max-processes", "3000", "--max-disk", "1GiB"]
    for sleepers, flags in [(1, []), (1000, []), (1, caps), (1000, caps)]:
        with Machine(4096, 4096) as machine:
            line = f"for _ in $(seq {sleepers}); do sleep 15 & done; echo $PPID; wait"
            job = machine.start("fenced", *flags, "-c", line, stdout=subprocess.PIPE)
            monitor = job.stdout.readline().strip()
            time.sleep(1)
            before = processor_seconds(monitor)
            time.sleep(5)
            share = (processor_seconds(monitor) - before) / 5
            print(f"{sleepers} idle, {'three caps' if flags else 'no cap'}: {share:.2%} of a core")
            job.terminate()
            job.communicate()


if __name__ == "__main__":
    if os.geteuid() != 0 or not shutil.which("fenced"):
        sys.exit("run this as root, with fenced on PATH")
    with tempfile.TemporaryDirectory(dir="/var/lib") as built:
        os.chmod(built, 0o755)
        RUNAWAY = f"{built}/runaway"
        subprocess.run(["cc", "-O1", Path(__file__).with_name("runaway.c"), "-o", RUNAWAY], check=True)
        if sys.argv[1:] == ["bench"]:
            bench()
        else:
            unittest.main(verbosity=2)
