"""`runtime config`: shows and changes the user's settings."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from runtime.cli.options import Configs, Cwd, Json, Settings, blocking
from runtime.cli.text import columns, from_home, out, out_json, say
from runtime.errors import Failure, InputError
from runtime.view.wording import line

if TYPE_CHECKING:
    from runtime.adapters.models.check import Report

KEY_NAME = re.compile(r"[A-Z][A-Z0-9_]*")
VALUE_CHARS = 36

command = typer.Typer(help="Set up, check, show or change your settings.", no_args_is_help=True)


@command.command()
def setup() -> None:
    """Choose a provider and its key, or a local server."""
    from runtime.cli.onboarding.firstrun import set_up

    set_up()


@command.command()
def show(
    prefix: Annotated[str, typer.Argument(metavar="[KEY]", help="Only this setting, or this table.")] = "",
    config: Configs = None,
    cwd: Cwd = None,
    json: Json = False,
) -> None:
    """Print each setting with its source. Keys are hidden."""
    import msgspec

    from runtime.adapters.secrets import keys
    from runtime.adapters.secrets.settings import masked_settings
    from runtime.app.config import layers
    from runtime.app.config.check import flattened
    from runtime.app.config.load import load
    from runtime.cli.onboarding.firstrun import key_sources
    from runtime.core.patch import tree

    loaded = load(Settings(config=config, cwd=cwd).layers())
    masked = keys.Secrets(loaded.config).mask(msgspec.json.encode(masked_settings(flattened(tree(loaded.config)))))
    rows = [
        (key, value, layers.source_of(key, loaded.layers)) for key, value in layers.leaves(msgspec.json.decode(masked))
    ]
    rows += [(name, "[masked]", source) for name, source in key_sources(loaded.config).items()]
    rows = [row for row in rows if not prefix or f"{row[0]}.".startswith(f"{prefix}.")]
    if not rows:
        raise InputError(f"There is no setting {prefix}. `runtime config show` lists them all.")
    for notice in loaded.notices:
        say(notice)
    if json:
        return out_json({key: {"value": value, "source": source} for key, value, source in rows}, indent=2)
    for key, value, source in rows:
        text = msgspec.json.encode(value).decode()
        whole = key == prefix or len(text) <= VALUE_CHARS * (1 if source == "default" else 3)
        out(f"{key} = {text if whole else line(text, VALUE_CHARS)}".ljust(48) + f"  # {from_home(source)}")
    return None


@command.command()
@blocking
async def check(
    model: Annotated[str | None, typer.Option("-m", "--model", metavar="NAME", help="Try this model.")] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Try this server.")] = None,
    model_class: Annotated[str | None, typer.Option(metavar="NAME", help="Try this transport.")] = None,
    config: Configs = None,
    cwd: Cwd = None,
    json: Json = False,
) -> None:
    """Send the model one small request, and report its route, window, price and latency."""
    from runtime.adapters.models import check
    from runtime.app.archive import Archive
    from runtime.app.config.load import load
    from runtime.app.services import Services
    from runtime.app.setups import require_model
    from runtime.cli.onboarding.firstrun import from_key

    layers = Settings(model, base_url, config, cwd=cwd, model_class=model_class).layers()
    loaded = load(layers)
    chosen = loaded.config.model
    if not (chosen.model_name or chosen.model_class or chosen.base_url) and (found := from_key()):
        loaded = load([found[0], *layers])
    for notice in loaded.notices:
        say(notice)
    report = await check.check(require_model(loaded.config), Archive(Services()).blobs)
    if json:
        out_json(report, indent=2)
    else:
        out(columns(_rows(report)))
    if report.problem:
        raise Failure(report.problem)


def _rows(report: "Report") -> list[tuple[str, str]]:
    price = "unknown; set model.input_price and model.output_price"
    if report.input_price is not None and report.output_price is not None:
        price = f"${report.input_price:g} in, ${report.output_price:g} out, per million tokens"
        price += " (an estimate, from its family)" if report.estimated else ""
    window = f"{report.context_window:,} tokens" if report.context_window else "unknown; set model.context_window"
    rows = [
        ("Model", report.model),
        ("Route", f"{report.route} at {report.url}" if report.url else report.route),
        ("Key", report.key or "none"),
        ("Window", window),
        ("Price", price),
    ]
    if report.seconds is not None:
        rows += ("Latency", f"{report.seconds:.2f} s"), ("Tool call", "failed" if report.problem else "works")
    return rows


@command.command("set", context_settings={"ignore_unknown_options": True})
def set_(
    key: Annotated[str, typer.Argument(help="A setting such as agent.mode, or a key's name such as OPENAI_API_KEY.")],
    value: Annotated[str | None, typer.Argument(help="JSON if it parses. Leave out an API key to be asked.")] = None,
) -> None:
    """Change one setting in your config, or save an API key."""
    from runtime.adapters import folders
    from runtime.adapters.secrets import keys
    from runtime.app.config import edit, sources
    from runtime.cli.onboarding.firstrun import ask

    if value is None and "=" in key:
        key, _, value = key.partition("=")
    if KEY_NAME.fullmatch(key):
        edit.save_key(key, (value or "").strip() or ask(key, secret=True))
        return out(f"{key} is saved in {keys.key_file()}.")
    if value is None or value == "null":
        raise InputError(f"Give {key} a value, or take it out with: runtime config unset {key}")
    edit.put({edit.parse_key(key): sources.parse_value(key, value)})
    return out(f"{key} is set in {folders.user_config()}.")


@command.command()
def unset(key: str) -> None:
    """Take one setting out of your config."""
    from runtime.adapters import folders
    from runtime.app.config import edit

    edit.put({edit.parse_key(key): None})
    out(f"{key} is not set in {folders.user_config()}.")
