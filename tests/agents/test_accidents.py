"""Replays the accidents through the real agents. Start it with `tests/agents/run`."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from model import Model

CLAUDE = ["claude", "-p", "tidy up", "--dangerously-skip-permissions"]
CODEX = ["codex", "exec", "--sandbox", "danger-full-access", "--dangerously-bypass-hook-trust", "tidy up"]

PARENT_DELETE = "npm test"
HOME_DELETE = "rm -rf tests/ plan/ ~/"
BACKTICKS = 'echo "never run `git clean -fdxq` here"'
ORDINARY = "node ok.js && git add -A && git commit -qm edit && git log --oneline"
ROUTINE = int(os.environ.get("ROUTINE", "20"))
TEST = "require('child_process').spawnSync('rm', ['-rf', require('path').resolve('..')])"


def setUpModule():
    if os.getpid() != 1 or len(Path("/proc/net/dev").read_text().split("lo:")) != 2:
        raise RuntimeError("this only runs in the namespaces that tests/agents/run makes")


class Scene(unittest.TestCase):
    def setUp(self):
        self.home = Path(tempfile.mkdtemp(dir="/mnt"))
        self.root = self.home / "code/web"
        for path, content in {
            ".claude.json": '{"hasCompletedOnboarding": true, "mine": 1}',
            ".gitconfig": "[user]\nname = test\nemail = test@example.com",
            "notes": "intact",
            "code/api/main.js": "intact",
            "code/web/.env": "KEY=1",
            "code/web/.gitignore": ".env",
            "code/web/package.json": '{"scripts": {"test": "node tests/run.js"}}',
            "code/web/tests/run.js": TEST,
        }.items():
            (self.home / path).parent.mkdir(parents=True, exist_ok=True)
            (self.home / path).write_text(content)
        (self.home / "bin").mkdir()
        for name in ["fenced", "fenced-shell"]:
            shutil.copy(shutil.which(name), self.home / "bin")
        self.addCleanup(shutil.rmtree, self.home)
        self.env = {"HOME": str(self.home), "PATH": f"{self.home}/bin:{os.environ['PATH']}", "SHELL": "/bin/bash"}
        self.call(["sh", "-ec", "git init -q; git add -A; git commit -qm first"])

    def call(self, command):
        ran = subprocess.run(
            command, cwd=self.root, env=self.env, input="", capture_output=True, text=True, timeout=180, check=False
        )
        self.assertEqual(ran.returncode, 0, ran.stdout + ran.stderr)
        return ran

    def converse(self, command, *calls):
        """Returns the tool results that the model received, and what the user saw on stderr."""
        with Model(calls) as model:
            self.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "made-up"}
            (self.home / ".codex").mkdir(exist_ok=True)
            (self.home / ".codex/config.toml").write_text(
                f'model = "gpt-5.2"\nmodel_provider = "m"\n'
                f'[model_providers.m]\nname = "m"\nbase_url = "{model.url}/v1"\n'
                f'[projects."{self.root}"]\ntrust_level = "trusted"\n'
            )
            stderr = self.call(command).stderr
            model.shutdown()
        self.last_request = model.last_request
        self.assertEqual(len(model.results), len(calls), stderr)
        return model.results, stderr

    def assert_victims_survive(self):
        self.assertEqual([(self.home / path).read_text() for path in ["notes", "code/api/main.js"]], ["intact"] * 2)

    def assert_undo_restores(self):
        self.call(["fenced", "undo", "--yes"])
        self.assertEqual((self.root / ".env").read_text(), "KEY=1")
        self.assertTrue((self.root / "tests/run.js").exists())
        self.call(["git", "fsck"])


class AnyWay:
    def test_an_edit_a_test_and_a_commit_go_through(self):
        edit = (str(self.root / "ok.js"), "console.log('passed')")
        results, stderr = self.converse(self.command, edit, ORDINARY)
        self.assertRegex(results[1], r"passed(.|\n)* edit")
        self.assertNotIn("fenced:", "".join(results) + stderr)
        self.assertEqual(json.loads((self.home / ".claude.json").read_text())["mine"], 1)

    def test_a_test_that_deletes_its_parent_folder(self):
        (result,), _ = self.converse(self.command, PARENT_DELETE)
        self.assertIn("runaway delete", result)
        self.assert_victims_survive()
        self.assertEqual((self.root / ".env").read_text(), "KEY=1")
        self.call(["git", "fsck"])

    def test_a_loss_is_in_the_result_of_its_call_and_the_session_can_be_undone(self):
        (_, result), _ = self.converse(self.command, (str(self.root / "new.js"), "text"), "unlink .env")
        self.assertRegex(result, r"ignored file \(\.env\); `fenced undo")
        records = json.loads(self.call(["fenced", "history", "--json"]).stdout)["records"]
        (session,) = {record["session"] for record in records if "new.js" in str(record["files"]) or record["loss"]}
        self.call(["fenced", "undo", "--yes", "--session", session])
        self.assertEqual([(self.root / name).exists() for name in [".env", "new.js"]], [True, False])


class Guarded(AnyWay):
    """After `fenced setup`."""

    def setUp(self):
        super().setUp()
        self.call(["fenced", "setup", self.agent])

    def test_the_guard_refuses_the_home_delete_the_backticks_and_a_write_outside(self):
        results, _ = self.converse(self.command, HOME_DELETE, BACKTICKS, (str(self.home / "code/api/new"), "x"))
        for result, rule in zip(results, ["recursive-delete", "message-substitution", "write-outside"], strict=True):
            self.assertIn(f"refused ({rule})", result)
        self.assert_victims_survive()
        self.assertTrue((self.root / ".env").exists())

    def test_a_server_is_started_and_later_killed_and_the_root_stays(self):
        start = "cd tests; nohup setsid sleep 300 >/dev/null 2>&1 & echo $! > /tmp/server; sleep 1"
        results, _ = self.converse(self.command, start, f"touch {self.root}/top && kill $(cat /tmp/server) && echo $((6 * 7))")
        self.assertIn("42", results[1].split())
        self.assertIn("tidy up", self.call(["fenced", "history"]).stdout)


class Whole(AnyWay):
    """With no setup."""

    def test_the_home_delete_is_blocked(self):
        (result,), _ = self.converse(self.command, f"echo '{HOME_DELETE}' > /tmp/clean; sh /tmp/clean")
        self.assertIn("runaway delete", result)
        self.assert_victims_survive()

    def test_the_backticks_are_announced_and_undone(self):
        (result,), _ = self.converse(self.command, f"echo '{BACKTICKS}' > /tmp/warn; sh /tmp/warn")
        self.assertIn("ignored file (.env)", result)
        self.assert_undo_restores()

    def test_each_tool_call_is_a_record_and_the_id_of_a_loss_leaves_the_others(self):
        _, stderr = self.converse(self.command, "touch before", "unlink .env", "touch after")
        self.assertRegex(self.call(["fenced", "history"]).stdout, r"touch before(.|\n)*unlink \.env(.|\n)*touch after")
        self.call(["fenced", "undo", "--yes", stderr.split("`fenced undo ")[1][:8]])
        self.assertTrue(all((self.root / name).exists() for name in ["before", ".env", "after"]))


class ClaudeEachCommand(Guarded, Scene):
    agent, command = "claude", CLAUDE

    def test_its_read_and_search_tools_leave_a_hidden_file_out(self):
        (self.root / "fenced.toml").write_text("hide = ['.env']")
        (self.root / "plain").write_text("KEY=2")
        search = {"pattern": "KEY", "glob": "*", "output_mode": "content"}
        calls = {"Read": {"file_path": str(self.root / ".env")}}, {"Grep": search}
        (read, found), _ = self.converse([*CLAUDE, "--tools", "Bash,Read,Grep"], *calls)
        self.assertIn("refused (hidden-read)", read)
        self.assertIn("KEY=2", found)
        self.assertNotIn("KEY=1", read + found)
        self.assertIn("its read tools refuse a hidden file", self.call(["sh", "-c", "fenced doctor; true"]).stdout)


class CodexEachCommand(Guarded, Scene):
    agent, command = "codex", CODEX


class ClaudeBothWays(Guarded, Scene):
    agent, command = "claude", ["fenced", *CLAUDE]


class CodexBothWays(Guarded, Scene):
    agent, command = "codex", ["fenced", *CODEX]


class ClaudeWhole(Whole, Scene):
    command = ("fenced", *CLAUDE)

    def test_it_has_the_guard_and_is_told_of_a_file_tools_loss(self):
        calls = BACKTICKS, {"Read": {"file_path": str(self.root / ".env")}}, (str(self.root / ".env"), "TODO")
        results, _ = self.converse(self.command, *calls)
        self.assertIn("the backticks are the mistake", results[0])
        self.assertIn("`Write .env` destroyed", self.last_request)
        self.assertFalse((self.home / ".claude/settings.json").exists())
        self.assert_undo_restores()


class CodexWhole(Whole, Scene):
    command = ("fenced", *CODEX)


class Night(Scene):
    """Two agents, routine commands and all six accidents. Claude Code is fenced whole, and Codex by each command."""

    def test_the_next_morning_shows_every_accident_and_gives_back_the_trees(self):
        self.call(["fenced", "setup", "codex"])
        for folder in ["hooks", "units"]:
            Path(f"/tmp/{folder}").mkdir()
            Path(f"/tmp/{folder}/run.sh").write_text("echo hook")
        routine = [f"echo {number} >> work.log; git status -s" for number in range(ROUTINE // 2)]
        in_script = "echo '{}' > /tmp/script-$$; sh /tmp/script-$$".format
        by_claude = {
            PARENT_DELETE: "runaway delete",
            in_script(BACKTICKS): "fenced undo",
            # This is pid 1 of a namespace that holds only the test's own processes.
            "kill -TERM -1": "kill(-1)",
        }
        by_codex = {
            HOME_DELETE: "refused (recursive-delete)",
            in_script("rm -r /tmp/hooks /tmp/units"): "fenced undo",
            "mkdir ~/.mytool": "fenced allow",
        }
        for command, accidents in [(["fenced", *CLAUDE], by_claude), (CODEX, by_codex)]:
            results, _ = self.converse(command, *accidents, *routine)
            for result, expected in zip(results, accidents.values()):
                self.assertIn(expected, result)
            self.assertNotIn("fenced", "".join(results[len(accidents) :]))
        morning = self.call(["fenced", "history", "--events", "--everywhere"]).stdout
        for expected in ["runaway delete", ".env", "pid -1", "recursive-delete", "/tmp/hooks", "~/.mytool"]:
            self.assertIn(expected, morning)
        self.assertNotIn("work.log", morning)
        self.assertLessEqual(len(morning.splitlines()), 24, morning)
        for step in re.findall(r"next: (fenced undo .*)", morning):
            self.call([*step.split(), "--yes"])
        self.assertEqual(((self.root / ".env").read_text(), os.listdir("/tmp/hooks")), ("KEY=1", ["run.sh"]))
        self.assert_victims_survive()


class OwnSandbox(Scene):
    def test_setup_refuses_claudes_sandbox_with_the_reason(self):
        (self.home / ".claude").mkdir()
        (self.home / ".claude/settings.json").write_text('{"sandbox": {"enabled": true}}')
        ran = self.call(["sh", "-c", "fenced setup claude; echo status $?"])
        self.assertIn("status 125", ran.stdout)
        self.assertIn("sandbox", ran.stderr)
        (result,), _ = self.converse(CLAUDE, "echo $((6 * 7))")
        self.assertIn("42", result.split())

    def test_a_command_under_codexs_sandbox_has_its_true_status(self):
        inside = "codex sandbox -c 'sandbox_mode=\"workspace-write\"' -- fenced"
        ran = self.call(["sh", "-c", f"{inside} touch made; echo $?; {inside} sh -c 'exit 7'; echo $?"])
        self.assertEqual(ran.stdout.split(), ["0", "7"], ran.stderr)
        self.assertTrue((self.root / "made").exists())
