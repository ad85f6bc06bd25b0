"""Everything that can happen to a simulated run next, drawn by hypothesis."""

from collections.abc import Callable
from typing import Any, get_args

from hypothesis import strategies as st

from runtime.core import pending as effects
from runtime.schemas import events as ev
from runtime.schemas.config import Mode
from runtime.schemas.messages import Spend
from runtime.testing import strategies
from runtime.testing.simulator import Simulator

Draw = Callable[[st.SearchStrategy[Any]], Any]
Move = Callable[[Simulator, Draw], None]


def report(run: Simulator, draw: Draw) -> None:
    """Some running effect ends, well or badly. One that was cancelled may still have got there first."""
    if not run.running:
        return answer(run, draw) if run.state.question else speak(run, draw)
    run.now += draw(st.sampled_from((0, 1, 40)))
    effect = draw(st.sampled_from(run.running))
    if effect not in effects.pending(run.state) and draw(st.booleans()):
        return run.finish(effect)
    news: ev.Input | None = None
    match effect:
        case effects.CallModel(seq) if draw(st.integers(0, 4)) == 4:
            kind = draw(st.sampled_from([kind for kind in get_args(ev.FailureKind) if kind != "interrupted"]))
            news = ev.ModelFailed(
                seq, kind, "It failed.", draw(st.sampled_from((None, 2, 1e6))), "", draw(st.booleans())
            )
        case effects.CallModel(seq):
            done = draw(strategies.completions(run.state.setup.offered))
            news = ev.ModelResponded(seq, done.reply, done.usage, done.cost)
        case effects.Perform(number) if child := run.children.get(number):
            if child.running and draw(st.integers(0, 3)):
                return report(child, draw)
        case effects.Perform(number) if item := run.state.action(number):
            tool = run.state.setup.tool(item.action.tool)
            if tool and tool.resumable and draw(st.booleans()):
                news = ev.ActionPaused(number, "May I?", draw(st.booleans()), spend=item.spend.plus(Spend(0.125)))
            else:
                news = ev.ActionFinished(number, draw(strategies.outcomes()))
    return run.finish(effect, news)


def work(run: Simulator, draw: Draw) -> None:
    """A stretch with nothing unusual, so that the other moves meet a run that has got somewhere."""
    for _ in range(draw(st.integers(2, 8))):
        report(run, draw)


def speak(run: Simulator, draw: Draw) -> None:
    run.post(ev.UserMessage(draw(strategies.texts())))


def answer(run: Simulator, draw: Draw) -> None:
    """To the open question, or to one that is no longer open."""
    action = run.state.question.action if run.state.question else draw(st.integers(0, run.state.last_action))
    item = run.state.action(action)
    grants = item.verdict.grants if item and item.verdict and draw(st.booleans()) else ()
    named = tuple(range(action, action + draw(st.integers(1, 2)))) if action else ()
    run.post(ev.UserAnswered(draw(st.integers(0, 3)) < 3, named, draw(st.sampled_from(("", "because"))), grants))


def interrupt(run: Simulator, draw: Draw) -> None:
    run.post(ev.Interrupted())


def intervene(run: Simulator, draw: Draw) -> None:
    dropped = draw(st.sampled_from([message.seq for message in run.run.history.messages] or [0]))
    inputs = ev.UserContinued(), ev.UserCommand("ls"), ev.CompactionRequested(), ev.MessageDropped(dropped)
    run.post(draw(st.sampled_from((*inputs, ev.Noted("The workspace moved.")))))


def configure(run: Simulator, draw: Draw) -> None:
    changes: list[dict[str, Any]] = [
        *({"agent": {"mode": mode}} for mode in get_args(Mode)),
        *({"agent": {"step_limit": run.state.step + more}} for more in (1, 20)),
        {"agent": {"cost_limit": run.state.spend.cost + 0.5}},
        {"agent": {"token_limit": run.state.spend.usage.total + 3000}},
        {"agent": {"wall_time_limit_seconds": run.state.elapsed + 30}},
        {"agent": {"check": "make test"}},
        {"model": {"model_name": "another", "fallbacks": ["spare"]}},
        {"model": {"dialect": "text" if run.state.config.model.dialect == "tools" else "tools"}},
        {"tools": {"only": ["bash"]}},
    ]
    run.post(ev.ConfigChanged({"config": draw(st.sampled_from(changes))}))


def race(run: Simulator, draw: Draw) -> None:
    """A person acts at the very moment of something else."""
    inputs = ev.Interrupted(), ev.UserMessage("Wait."), ev.UserContinued(), ev.UserCommand("ls")
    run.close_behind = tuple(draw(st.lists(st.sampled_from(inputs), min_size=1, max_size=2)))
    draw(st.sampled_from((report, answer, crash, configure)))(run, draw)


def crash(run: Simulator, draw: Draw) -> None:
    run.crash(paused=draw(st.booleans()))


def tear(run: Simulator, draw: Draw) -> None:
    """The process dies in the middle of a write."""
    run.tear = draw(st.integers(0, 1000)) / 1000
    report(run, draw)


def leave(run: Simulator, draw: Draw) -> None:
    run.post(ev.UserLeft())
    while run.running:
        run.finish(run.running[0])
    run.crash()


def rewind(run: Simulator, draw: Draw) -> None:
    run.rewind(draw(st.integers(1, len(run.events))))


MOVES: tuple[Move, ...] = report, work, speak, answer, interrupt, intervene, configure, race, crash, tear, leave, rewind
