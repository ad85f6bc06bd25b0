"""Interprets a typed line: a slash command, a shell command, the answer to a question, or a message."""

from runtime.cli import questions, slash
from runtime.cli.chat import Chat, just_interrupted
from runtime.cli.images import with_images
from runtime.errors import Failure
from runtime.schemas import events as ev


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
            run.post(await with_images(line.strip("\n").rstrip(), state.config.environment.cwd))
        elif chat.frontend.attended and just_interrupted(state):
            chat.continue_run()
    except Failure as error:
        chat.frontend.warn(str(error))


def _command(chat: Chat, command: str) -> None:
    if command.strip():
        # In human mode each command is a turn of its own, so that it can submit an answer.
        turn = [ev.UserContinued()] if chat.run.state.config.agent.mode == "human" else []
        chat.run.post(ev.UserCommand(command.strip()), *turn)
