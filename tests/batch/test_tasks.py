"""The file of tasks, and the place that each is given."""

import json
import tracemalloc
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from runtime.app.batch import entries
from runtime.app.batch.jobs import plan
from runtime.app.batch.tasks import Task, TaskSet
from runtime.errors import InputError
from runtime.schemas.config import Config

GOOD = '{"id": "a", "task": "Do it."}'
INSTANCE = Task("Owner__name-12", "Fix it.", repo="owner/name", ref="abc", instance=True)


@pytest.fixture
def parse(tmp_path):
    def parse(text, *selection):
        (tmp_path / "tasks.jsonl").write_bytes(text.encode())
        with closing(TaskSet.read(tmp_path / "tasks.jsonl")) as tasks:
            return [tasks.load(task) for task in tasks.select(*selection)], tasks.warnings

    return parse


@pytest.fixture
def place(workspace):
    def place(*tasks, **environment):
        config = msgspec.convert({"environment": environment}, Config)
        return plan(tasks, "0123abcd", config, workspace / "out" / "workspaces", workspace)

    return place


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("{not json", "JSON"),
        ("[1]", "one JSON object"),
        ("[" * 100_000, "one JSON object"),
        ('{"id": "b", "task": "x", "more": ' + "[" * 300 + "]" * 300 + "}", "nested too deeply"),
        ('{"task": "x"}', "no 'id'"),
        ('{"id": "b", "task": " "}', "no 'task'"),
        ('{"id": "b", "task": ["x"]}', "must be a string"),
        ('{"id": true, "task": "x"}', "must be a string"),
        (GOOD, "already on line 1"),
        ('{"id": "b", "task": "x", "repo": "--upload-pack=x"}', "dash"),
        ('{"id": "b", "task": "x", "repo": "r", "ref": " -b"}', "dash"),
        ('{"id": "b", "task": "x", "image": "--privileged"}', "dash"),
        ('{"id": "b", "task": "x", "repo": "r", "ref": "main:refs/heads/other"}', "must name a branch"),
        ('{"id": "b", "task": "x", "cwd": "a\\u0000"}', "one line"),
        ('{"id": "b", "task": "x", "cwd": "a", "repo": "r"}', "one workspace"),
        ('{"id": "b", "task": "x", "ref": "main"}', "no repo"),
    ],
    ids=lambda value: value[:50],
)
def test_a_bad_line_is_refused_with_its_number(parse, line, why):
    with pytest.raises(InputError, match=f"line 3: .*{why}"):
        parse(f"{GOOD}\n\n{line}\n")


def test_a_file_from_windows_reads_as_a_clean_one(parse):
    clean = f'{GOOD}\n{{"id": 7, "task": "Zwei\u2028Zeilen", "cwd": null}}\n'
    assert parse("\ufeff" + clean.replace("\n", "\r\n") + "\r\n") == parse(clean)
    assert parse(clean)[0][1] == Task("7", "Zwei\u2028Zeilen", line=2)


def test_a_swe_bench_instance_is_read_without_its_answer(parse):
    values = {"instance_id": "i", "problem_statement": "p", "repo": "o/n", "base_commit": "c", "patch": "the answer"}
    assert parse(json.dumps(values | {"version": 3})) == ([Task("i", "p", "", "o/n", "c", instance=True, line=1)], [])


def test_a_misspelt_key_is_pointed_out(parse):
    [notice] = parse('{"id": "a", "task": "x", "chek": "make test"}')[1]
    assert "line 1: 'chek' is not read. Did you mean 'check'?" in notice


def test_the_slice_is_taken_from_what_the_filter_leaves(parse):
    text = json.dumps([{"id": id, "task": "x"} for id in ("a-1", "b-1", "a-2", "a-3")])
    assert [task.id for task in parse(text, "^a", "1:")[0]] == ["a-2", "a-3"]
    assert [task.id for task in parse(text, "", "::2")[0]] == ["a-1", "a-2"]
    assert [task.id for task in parse(text, "", "-1:")[0]] == ["a-3"]


@pytest.mark.parametrize(("pattern", "span"), [("(", ""), ("", "3"), ("", "::0"), ("", "a:b"), ("nothing", "")])
def test_a_useless_filter_or_slice_is_refused(parse, pattern, span):
    with pytest.raises(InputError):
        parse(GOOD, pattern, span)


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("chunk", [1, 7, 1 << 20])
def test_an_array_gives_the_same_runs_as_lines_wherever_a_read_ends(parse, monkeypatch, indent, chunk):
    monkeypatch.setattr(entries, "CHUNK_CHARS", chunk)
    values = [{"id": n, "task": text, "more": [{"]": 1.5}]} for n, text in enumerate(['a "]," b', "\\", "名前\n😀"])]
    from_lines = parse("\n".join(map(json.dumps, values)))[0]
    array = json.dumps(values, indent=indent, ensure_ascii=False)
    from_array = parse(f"\ufeff\n {array}\n".replace("\n", "\r\n"))[0]
    assert [task.task for task in from_array] == [each["task"] for each in values]
    assert [task.digest for task in from_array] == [task.digest for task in from_lines]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[]", "holds no tasks"),
        (f"[{GOOD},\n7]", "line 2, item 2: .*one JSON object"),
        (f"[{GOOD}, {GOOD}]", "item 2: the id 'a' is already on line 1, item 1"),
        (f"[{GOOD}\n{GOOD}]", "line 2: a comma or a ] must follow item 1"),
        (f"[{GOOD}", "must follow item 1"),
        (f"[{GOOD},\n]", "line 2: item 2 is not valid JSON"),
        ('[{"id": "a",\n\n"task": oops}]', "line 3: item 1 is not valid JSON"),
        (f"[{GOOD}]\n[{GOOD}]", "line 2: there is more after the array"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_array_is_refused_with_the_place(parse, text, why):
    with pytest.raises(InputError, match=why):
        parse(text)


@pytest.mark.parametrize("shape", ["{}", "[{}]"])
def test_one_huge_task_is_refused(parse, monkeypatch, shape):
    monkeypatch.setattr(entries, "MAX_ENTRY_CHARS", 1000)
    with pytest.raises(InputError, match="line 1: it is too large for a task"):
        parse(shape.format(json.dumps({"id": "a", "task": "x" * 5000})))


@pytest.mark.parametrize(("shape", "comma"), [("{}", "\n"), ("[{}]", ",")])
def test_a_large_file_is_planned_without_holding_its_text(tmp_path, place, monkeypatch, shape, comma):
    monkeypatch.setattr(entries, "CHUNK_CHARS", 1 << 16)
    lines = (json.dumps({"id": n, "task": "x" * 50_000, "patch": "y" * 50_000}) for n in range(100))
    size = (tmp_path / "large").write_text(shape.format(comma.join(lines)))
    tracemalloc.start()
    with closing(TaskSet.read(tmp_path / "large")) as tasks:
        jobs, peak = place(*tasks.select()), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(jobs) == 100 and peak < size / 5


def test_no_id_leads_out_of_the_output_folder_or_into_anothers(place, workspace):
    ids = "../../up", "/etc", ".", "..", "a/b", "a-b", "A-B", "-rf", "名前", "x" * 4000
    folders = [Path(job.cwd) for job in place(*(Task(id, "x") for id in ids))]
    assert {folder.parent for folder in folders} == {workspace / "out" / "workspaces"}
    assert len({folder.name.lower() for folder in folders}) == len(ids)
    assert all(folder.name[0].isalnum() and len(folder.name) < 100 for folder in folders)


@pytest.mark.parametrize("other", ["one", "one/", "one/below", "link", "."])
def test_two_tasks_cannot_share_a_folder_by_any_name(place, workspace, other):
    (workspace / "link").symlink_to("one")
    with pytest.raises(InputError, match="line 1 and line 2 would both write"):
        place(Task("a", "x", cwd="one", line=1), Task("b", "x", cwd=other, line=2))


def test_a_tasks_folder_cannot_hold_the_fresh_ones(place):
    with pytest.raises(InputError, match="Choose an output folder outside"):
        place(Task("a", "x", cwd="."), Task("b", "x"))


def test_a_run_is_found_again_wherever_its_line_has_moved_unless_the_task_was_edited(place):
    first, moved, edited = (place(task)[0].run for task in (Task("a", "x"), Task("a", "x", line=9), Task("a", "y")))
    assert first == moved != edited


def test_owner_and_name_is_on_github_unless_it_is_a_folder_here(place, workspace):
    assert place(INSTANCE)[0].source == "https://github.com/owner/name"
    (workspace / "owner" / "name").mkdir(parents=True)
    assert place(INSTANCE)[0].source == str(workspace / "owner" / "name")


def test_with_containers_an_instance_works_inside_its_published_image(place):
    [job] = place(INSTANCE, environment_class="podman")
    assert job.environment["image"] == "docker.io/swebench/sweb.eval.x86_64.owner_1776_name-12:latest"
    assert (job.environment["workdir"], job.source) == ("/testbed", "")


def test_with_one_image_for_all_an_instance_gets_a_checkout(place):
    [job] = place(INSTANCE, environment_class="podman", image="python")
    assert (job.environment["image"], job.inside, job.source) == ("python", False, "https://github.com/owner/name")


def test_a_task_with_an_image_never_runs_on_this_machine(place):
    assert place(Task("a", "x", image="alpine"))[0].environment["environment_class"] == "docker"


def test_a_workspace_that_would_be_ignored_is_refused(place):
    with pytest.raises(InputError, match="line 4 has a repo, but would work in /app"):
        place(Task("a", "x", repo="r", image="alpine", workdir="/app", line=4))
