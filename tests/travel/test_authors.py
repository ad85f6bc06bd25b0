"""A state machine on a real folder. Every write adds a line that is found nowhere else, so its true author is known."""

import errno
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from runtime.adapters.disk import TICK_SECONDS
from runtime.adapters.snapshots import recorder, trees
from runtime.adapters.snapshots.port import WorkspaceSnapshots
from runtime.app.archive import Archive
from runtime.app.export.patch import patch_of
from runtime.app.travel.timeline import live_steps
from runtime.cli.rewinding import rewind
from runtime.errors import InputError
from runtime.testing.promises import check_log
from tests.program import call, wait_for
from tests.travel.ground import events_of, play, put, runtime
from tests.travel.steered import Steered

LINE = re.compile(rb"line-\d+-")
names = st.sampled_from(["a", "b", "d/c", "x.env", "out/e"])
BRINGING = "mv ../outside {}", "sh -c 'cd ..; mv outside work/{}'", "cat ../outside > {}; rm ../outside"
IGNORE = "*.env\nout/\n"


def lines_in(content):
    return {line.decode() for line in LINE.findall(content)}


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.base = Path(self.stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.patch = self.stack.enter_context(pytest.MonkeyPatch.context())
        self.patch.setenv("RUNTIME_HOME", str(self.base / "home"))
        self.root, self.authors = self.base / "work", {}
        self.moved = set()
        """The lines that the run moved or archived, which its patch may therefore hold."""
        self.job, self.full, self.plain = None, False, True
        self.agent = Steered(self.stack.enter_context(start_blocking_portal()), self.root)
        self.stack.callback(self.agent.close, crash=True)

    @initialize(large=st.booleans())
    def start(self, large):
        def put_object(*arguments, **options):
            if self.full:
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(*arguments, **options)

        write = trees.put
        self.patch.setattr(trees, "put", put_object)
        self.patch.setattr(recorder, "QUICK_PATHS", 0 if large else 500)
        put(self.root, {".gitignore": IGNORE} | {name: self.line("user") + "\n" for name in ("a", "x.env", "out/e")})
        self.agent.open()

    def line(self, author):
        self.authors[line := f"line-{len(self.authors)}-"] = author
        return line

    def found(self):
        """The lines of each file. Archives are not compressed, so theirs are among them."""
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {str(path.relative_to(self.root)): lines_in(path.read_bytes()) for path in files}

    def present(self, *authors):
        return {line for lines in self.found().values() for line in lines if self.authors[line] in authors}

    def append(self, name, author):
        (self.root / name).parent.mkdir(exist_ok=True)
        with (self.root / name).open("a") as file:
            file.write(self.line(author) + "\n")

    def command(self, line):
        self.agent.act(("bash", {"command": f"mkdir -p d out; {line}"}))

    def hold(self, line):
        """Starts a command that runs until `release`."""
        self.agent.send(
            ("bash", {"command": f"mkdir -p d out; {line}; touch ../held; while [ -e ../held ]; do sleep 0.005; done"})
        )
        wait_for((self.base / "held").exists)

    def release(self):
        (self.base / "held").unlink()
        self.agent.thinks()

    @rule(name=names, how=st.sampled_from([">", ">>"]))
    def a_command_writes(self, name, how):
        self.command(f"echo {self.line('run')} {how} {name}")

    @rule(name=names)
    def a_command_deletes(self, name):
        self.plain &= name in ("a", "b", "d/c")
        self.command(f"rm -f {name}")

    @rule(name=names)
    def a_file_tool_writes(self, name):
        content = f"{self.line('run')}\n"
        self.agent.act(("read_file", {"path": name}), ("write_file", {"path": name, "content": content}))

    @rule(source=names, to=names, how=st.sampled_from(["mv {} {}", "tar -cf ../t {0} && rm {0} && cat ../t > {1}"]))
    def a_command_moves_or_archives(self, source, to, how):
        self.moved |= self.found().get(source, set())
        self.plain = False
        self.command(f"{how.format(source, to)} && echo {self.line('run')} >> {to}")

    @rule(to=names, how=st.sampled_from(BRINGING))
    def a_command_brings_a_file_in(self, to, how):
        self.moved.add(line := self.line("user"))
        self.plain = False
        put(self.base, {"outside": line + "\n"})
        time.sleep(2 * TICK_SECONDS)
        self.command(f"{how.format(to)}; echo {self.line('run')} >> {to}")

    @rule(name=names)
    def the_user_saves_while_the_model_thinks(self, name):
        self.plain = False
        if not recorder.QUICK_PATHS:  # it races with the snapshot, and file times move on only once a tick
            time.sleep(TICK_SECONDS)
        self.append(name, "user")

    @rule(name=names, other=names)
    def the_user_saves_during_a_command(self, name, other):
        self.plain = False
        self.hold(f"echo {self.line('run')} >> {other}")
        self.append(name, "user, during a command")
        self.release()

    @rule(name=names)
    def the_user_types_a_command(self, name):
        self.plain = False
        line = self.line("user")
        self.agent.type(f"mkdir -p d out; echo {line} >> {name}")

    @rule(name=names, tool=st.booleans(), meanwhile=st.booleans())
    def a_second_run_writes(self, name, tool, meanwhile):
        self.plain, line = False, self.line("other run")
        if meanwhile:
            self.hold(":")
        elif not recorder.QUICK_PATHS:
            time.sleep(TICK_SECONDS)
        write = call("write_file", path=name, content=f"{line}\n"), f"$ mkdir -p d out; echo {line} >> {name}"
        play(self.root, call("read_file", path=name), write[not tool], "done")
        if meanwhile:
            self.release()

    @precondition(lambda self: not self.job)
    @rule(name=names)
    def a_job_starts(self, name):
        self.plain = False
        line = f"until [ -e ../go ]; do sleep 0.005; done; mkdir -p d out; echo {self.line('run')} >> {name}; rm ../go"
        self.agent.act(("bash", {"command": line, "background": True}))
        [self.job] = self.agent.run.state.jobs

    @precondition(lambda self: self.job)
    @rule()
    def the_job_writes_and_ends(self):
        (self.base / "go").touch()
        wait_for(lambda: not self.agent.run.state.jobs)
        self.job = None

    @rule(name=names, saved=names, in_a_command=st.booleans())
    def the_run_dies_and_the_user_saves(self, name, saved, in_a_command):
        self.plain = False
        if in_a_command:
            self.hold(f"echo {self.line('run')} >> {name}")
        with self.patch.context() as dying:  # a killed process takes no last snapshot
            dying.setattr(WorkspaceSnapshots, "_close_bracket", lambda _: anyio.lowlevel.cancel_shielded_checkpoint())
            self.agent.close(crash=True)
        (self.base / "held").unlink(missing_ok=True)
        self.append(saved, "user")
        self.job = None
        self.agent.open()

    @rule()
    def the_disk_fills_or_has_room_again(self):
        self.agent.settle()
        self.plain, self.full = False, not self.full

    @rule(back=st.integers(0, 3), undo=st.booleans())
    def a_rewind(self, back, undo):
        self.stop()
        before = self.found()
        steps = live_steps(events_of(self.agent.id))
        if self.rewound(steps[max(len(steps) - 1 - back, 0)]) and undo:
            runtime("rewind", self.agent.id, "--undo", "--yes")
            assert self.found() == before
        self.agent.open()

    def stop(self):
        self.full, self.job = False, None
        self.agent.act(("bash", {"command": "touch ../last"}))
        self.agent.close()

    def rewound(self, step):
        others = self.present("user", "other run")
        try:
            anyio.run(lambda: rewind(Archive(), self.agent.id, step=step))
        except InputError as error:
            assert "no snapshot of the files" in str(error) and not self.plain
            return False
        assert others <= self.present("user", "other run")
        return True

    def check_the_patch(self):
        archive = Archive()
        content, omitted = anyio.run(patch_of, anyio.run(archive.read, self.agent.id), archive)
        added = lines_in(b"\n".join(row for row in content.splitlines() if row.startswith(b"+")))
        assert not {line for line in added - self.moved if self.authors[line] in ("user", "other run")}
        for name, lines in self.found().items():
            named = any(name == path or (path.endswith("/") and name.startswith(path)) for path in omitted)
            binary = b"\0" in (self.root / name).read_bytes() and name.encode() in content
            assert named or binary or {line for line in lines if self.authors[line] == "run"} <= added, name

    def teardown(self):
        with self.stack:
            if self.agent.id and not sys.exc_info()[0]:
                self.finish()

    def finish(self):
        self.stop()
        check_log(events_of(self.agent.id))
        self.check_the_patch()
        saved = self.present("user, during a command")
        if not self.rewound(0):
            return
        if self.plain:
            held = (lines for name, lines in self.found().items() if name in ("a", "b", "d/c"))
            assert not [line for lines in held for line in lines if self.authors[line] == "run"]
        if not saved <= self.present("user, during a command"):
            assert "only copy" in runtime("rm", self.agent.id, code=2)
            runtime("rewind", self.agent.id, "--undo", "--yes")
            assert saved <= self.present("user, during a command")


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=settings().max_examples // 10, stateful_step_count=10)
