"""docs/settings.md is generated from the code, and says what the program does."""

import json
import re

import pytest
from msgspec import inspect

from runtime.schemas.config import Setup
from scripts import settings_page


def test_the_page_is_up_to_date():
    assert settings_page.PAGE.read_text() == settings_page.page(), "Run: .venv/bin/python scripts/settings_page.py"


def test_a_key_with_no_description_is_an_error():
    with pytest.raises(LookupError, match=r"Setup\.config needs a docstring"):
        list(settings_page.rows(inspect.type_info(Setup), {}))


def test_it_has_each_setting_that_the_program_shows_with_the_same_default(cli):
    listed = {}
    for table, body in re.findall(r"^## `\[(\w+)\]`(.*?)(?=^#)", settings_page.PAGE.read_text(), re.M | re.S):
        listed |= {f"{table}.{key}": cell for key, cell in re.findall(r"^\| `(\w+)` \|.*?\| (.*?) \|", body, re.M)}
    shown = {key: each["value"] for key, each in cli.json("config", "show", "--json").items() if key.count(".") == 1}
    assert shown.keys() == listed.keys()
    for key, cell in listed.items():
        if cell.startswith("`"):
            assert shown[key] == json.loads(cell.strip("`")), key
        elif key != "environment.cwd":
            assert bool(shown[key]) == bool(cell), key
