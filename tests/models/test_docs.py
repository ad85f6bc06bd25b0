import re
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.anyio
PAGES = "".join((Path(__file__).parents[2] / "docs" / name).read_text() for name in ("models.md", "extending.md"))


def example(language, word):
    return next(code for code in re.findall(rf"```{language}\n(.*?)```", PAGES, re.DOTALL) if word in code)


async def test_the_scripted_model_of_the_manual_runs(runs):
    settings = tomllib.loads(example("toml", "deterministic").replace("retry_after = 1", "retry_after = 0"))
    state = await runs(settings)
    assert (state.status, state.step, runs.failures) == ("done", 3, ["rate_limit"])


async def test_the_model_class_of_the_manual_runs(runs, tmp_path, monkeypatch):
    (tmp_path / "parrot.py").write_text(example("python", "Parrot"))
    monkeypatch.syspath_prepend(tmp_path)
    await runs({"model": {"model_class": "parrot:Parrot", "prefix": "> "}})
    assert [reply.text for reply in runs.replies] == ["> Go."]
