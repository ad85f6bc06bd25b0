"""Interprets a typed line: a slash command, a shell command, the answer to a question, or a message with its images."""

import os
import re
from pathlib import Path

from runtime.app.archive import Archive
from runtime.cli import questions, slash
from runtime.cli.chat import Chat, just_interrupted
from runtime.errors import Failure, InputError
from runtime.schemas import events as ev
from runtime.schemas.messages import Image

MAX_IMAGE_BYTES = 50_000_000
MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+\.{0})"|([^\s"]+\.{0})\b)'.format("(?:png|jpe?g|gif|webp|bmp)"), re.I)


async def enter(chat: Chat, line: str) -> None:
    """Runs a typed line. A `Failure` becomes a warning."""
    run, state = chat.run, chat.run.state
    try:
        if slash.is_command(line):
            await slash.call(chat, line)
        elif line.startswith("!"):
            _command(chat, line[1:])
        elif (question := chat.follower.question) and not state.status:
            if remark := await questions.answer(run, question, line, chat.frontend.edit):
                chat.frontend.notify(remark)
        elif state.config.agent.mode == "human":
            _command(chat, line)
        elif line.strip():
            text = line.strip("\n").rstrip()
            run.post(ev.UserMessage(text, await mentioned(text, state.config.environment.cwd)))
        elif chat.frontend.attended and just_interrupted(state):
            chat.continue_run()
    except Failure as error:
        chat.frontend.warn(str(error))


def _command(chat: Chat, command: str) -> None:
    if command.strip():
        # In human mode each command is a turn of its own, so that it can submit an answer.
        turn = [ev.UserContinued()] if chat.run.state.config.agent.mode == "human" else []
        chat.run.post(ev.UserCommand(command.strip()), *turn)


async def mentioned(text: str, cwd: str) -> tuple[Image, ...]:
    """Stores and returns the images that a text names as @PATH. A name that is no file is only text."""
    paths = (Path(cwd, os.path.expanduser(quoted or bare)) for quoted, bare in MENTION.findall(text))
    return tuple([await image(path) for path in dict.fromkeys(paths) if os.path.isfile(path)])


async def image(path: Path) -> Image:
    """Stores an image file, and returns its reference."""
    from runtime.adapters.tools.images import BadImage, store_image

    try:
        with path.open("rb") as file:
            content = file.read(MAX_IMAGE_BYTES + 1)
        if len(content) > MAX_IMAGE_BYTES:
            raise InputError(f"{path} is over {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
        return await store_image(Archive().blobs, content)
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror}.") from None
    except BadImage as error:
        raise InputError(f"{path} is {error}.") from None
