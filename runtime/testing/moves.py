"""Everything that can happen to a simulated run next, drawn by hypothesis."""

from collections.abc import Callable
from typing import Any, get_args

from hypothesis import strategies as st

from runtime.core import pending as effects
from runtime.schemas import events as ev
from runtime.schemas.config import Mode
from runtime.schemas.hooks import HookAnswer
from runtime.schemas.messages import Spend
from runtime.testing import strategies
from runtime.testing.simulator import Simulator

Draw = Callable[[st.SearchStrategy[Any]], Any]
Move = Callable[[Simulator, Draw], None]

FAILURES = "transient", "transient", *(kind for kind in get_args(ev.FailureKind) if kind != "interrupted")


def report(run: Simulator, draw: Draw) -> None:
    """End a running effect, well or badly. One that was cancelled may still have got there first."""
    if not run.running:
        return answer(run, draw) if run.state.question else speak(run, draw)
    run.now += draw(st.sampled_from((0, 1, 40)))
    effect = draw(st.sampled_from(run.running))
    if effect in run.process.cancelled and draw(st.booleans()):
        return run.finish(effect)
    news: ev.Input | None = None
    match effect:
        case effects.CallModel(seq) if draw(st.integers(0, 4)) == 4:
            kind = draw(st.sampled_from(FAILURES))
            wait, billed = draw(st.sampled_from((None, 2.0, 1e6))), draw(st.booleans())
            news = ev.ModelFailed(seq, kind, "It failed.", wait, billed=billed, uncounted=0.0625)
        case effects.CallModel(seq):
            done = draw(strategies.completions(run.state.setup.offered))
            news = ev.ModelResponded(seq, done.reply, done.usage, done.cost, done.uncounted)
        case effects.RunHooks(seq) if call := run.state.hooks.call(seq):
            news = ev.HooksAnswered(seq, _hook_answer(run, call, draw))
        case effects.Observe(number) if number not in run.reference.items:
            news = ev.FactsObserved(number)
        case effects.Perform(number) if child := run.children.get(number):
            if child.running and draw(st.integers(0, 3)):
                return report(child, draw)
        case effects.Perform(number) if item := run.state.action(number):
            tool = run.state.setup.tool(item.action.tool)
            if item.action.tool == "propose_plan" and draw(st.booleans()):
                news = ev.ActionPaused(number, "The plan.", plan=True)
            elif tool and tool.resumable and draw(st.booleans()):
                news = ev.ActionPaused(number, "May I?", draw(st.booleans()), spend=item.spend.plus(Spend(0.125)))
            else:
                news = ev.ActionFinished(number, draw(strategies.outcomes()))
    return run.finish(effect, news)


def _hook_answer(run: Simulator, call: ev.HooksCalled, draw: Draw) -> HookAnswer:
    """Draw what the hooks of that event can say."""
    note, item = f"A hook says so. <<{run.state.seq}3>>", run.state.action(call.action)
    answers = [HookAnswer(), HookAnswer()]
    if call.event not in ("Notification", "SessionEnd"):
        answers += HookAnswer(context=note), HookAnswer(halt="A hook stopped the run.")
    if call.event == "UserPromptSubmit":
        answers.append(HookAnswer("deny", halt="A hook blocked the message."))
    elif call.event in ("Stop", "SubagentStop", "PostToolUse", "PostToolUseFailure"):
        answers += [HookAnswer("deny", context=note)] * 2
    elif item:
        answers += HookAnswer("allow"), HookAnswer("allow"), HookAnswer("ask"), HookAnswer("deny")
        if item.action.tool == "bash":
            changed = {"command": draw(st.sampled_from(strategies.COMMANDS))}
            answers += HookAnswer(arguments=changed), HookAnswer("allow", arguments=changed)
    answer: HookAnswer = draw(st.sampled_from(answers))
    return answer


def work(run: Simulator, draw: Draw) -> None:
    """Make several ordinary moves, so that the other moves meet a run that has got somewhere."""
    for _ in range(draw(st.integers(2, 8))):
        report(run, draw)


def consult(run: Simulator, draw: Draw) -> None:
    """Work until the run has a question, and answer it."""
    for _ in range(12):
        if run.state.question:
            break
        report(run, draw)
    answer(run, draw)


def outage(run: Simulator, draw: Draw) -> None:
    """Fail several requests in a row in the same way."""
    kind = draw(st.sampled_from(FAILURES))
    for _ in range(draw(st.integers(2, 8))):
        if request := run.state.request:
            run.finish(effects.CallModel(request.seq), ev.ModelFailed(request.seq, kind, "It failed."))
        elif run.running:
            run.finish(run.running[0])


def speak(run: Simulator, draw: Draw) -> None:
    """Send a message. Most are marked, so that the reference can trace them."""
    mark = draw(st.sampled_from((f"<<{run.state.seq}1>>",) * 3 + ("",)))
    run.post(ev.UserMessage(mark + draw(strategies.texts())))


def answer(run: Simulator, draw: Draw) -> None:
    """Answer the open question, or one that is no longer open."""
    action = run.state.question.action if run.state.question else 0
    if not run.state.question or draw(st.integers(0, 5)) == 5:
        action = draw(st.integers(0, run.state.last_action))
    item = run.state.action(action)
    grants = draw(st.sampled_from(((item and item.verdict and item.verdict.grants) or ("make",),) * 2 + ((),)))
    named = tuple(range(action, action + draw(st.integers(1, 2)))) if action else ()
    run.post(ev.UserAnswered(draw(st.integers(0, 3)) < 3, named, draw(st.sampled_from(("", "because"))), grants))


def interrupt(run: Simulator, draw: Draw) -> None:
    """Press Ctrl-C."""
    run.post(ev.Interrupted())


def intervene(run: Simulator, draw: Draw) -> None:
    """Continue, run a command, ask for a review, compact, queue or drop a message, stop a job, or add a note."""
    dropped = draw(st.sampled_from([message.seq for message in run.run.history.messages] or [0]))
    inputs = ev.UserContinued(), ev.UserCommand("ls"), ev.CompactionRequested(), ev.MessageDropped(dropped)
    review = [ev.UserDelegated("planner", "Review it.")] if run.state.title else []
    stops = map(ev.JobStopRequested, run.state.jobs)
    queue = ev.MessageDequeued(run.state.queue[0].seq) if run.state.queue else ev.MessageQueued("Then the docs.")
    run.post(draw(st.sampled_from((*inputs, *review, *stops, queue, ev.Noted("The workspace moved.")))))


def configure(run: Simulator, draw: Draw) -> None:
    """Change the mode, a limit, a rule, the model or the tools."""
    changes: list[dict[str, Any]] = [
        *({"agent": {"mode": mode}} for mode in get_args(Mode)),
        *({"agent": {"step_limit": run.state.step + more}} for more in (1, 20)),
        {"agent": {"cost_limit": run.state.spend.cost + 0.5}},
        {"agent": {"token_limit": run.state.spend.usage.total + 3000}},
        {"agent": {"wall_time_limit_seconds": run.state.elapsed + 30}},
        {"agent": {"cost_limit": run.state.spend.cost, "token_limit": 0}},
        {"agent": {"token_limit": run.state.spend.usage.total}},
        {"agent": {"check": "make test"}},
        {"policy": {"deny": ["*"] if not run.state.config.policy.deny else []}},
        {"model": {"model_name": "another", "fallbacks": ["spare"]}},
        {"model": {"dialect": "text" if run.state.config.model.dialect == "tools" else "tools"}},
        {"tools": {"only": ["bash"]}},
    ]
    run.post(ev.ConfigChanged({"config": draw(st.sampled_from(changes))}))


def race(run: Simulator, draw: Draw) -> None:
    """Have the user act at the very moment of something else, or while that is being written to disk."""
    inputs = ev.Interrupted(), ev.UserMessage(f"Wait. <<{run.state.seq}2>>"), ev.UserContinued(), ev.UserCommand("ls")
    rarer = ev.UserLeft(), ev.CompactionRequested()
    racing = tuple(draw(st.lists(st.sampled_from(inputs + rarer), min_size=1, max_size=2, unique=True)))
    if draw(st.booleans()):
        run.close_behind = racing
    else:
        run.process.during_sync = racing
    draw(st.sampled_from((report, report, answer, crash, configure)))(run, draw)
    run.close_behind = run.process.during_sync = ()


def crash(run: Simulator, draw: Draw) -> None:
    """Kill the process, and resume."""
    run.crash(paused=draw(st.booleans()))


def tear(run: Simulator, draw: Draw) -> None:
    """Kill the process in the middle of a write, and resume."""
    run.process.tear = draw(st.integers(0, 20)) / 20
    report(run, draw)


def leave(run: Simulator, draw: Draw) -> None:
    """End the session, and come back."""
    run.leave()
    run.crash()


def rewind(run: Simulator, draw: Draw) -> None:
    """Rewind to any event."""
    run.rewind(draw(st.integers(1, len(run.events))))


def fork(run: Simulator, draw: Draw) -> None:
    """Carry on in a fork, which may be untrusted, or made without the grants."""
    run.crash(offline=[ev.RunForked("forked", foreign=draw(st.integers(0, 2)) == 2, drop_grants=draw(st.booleans()))])


MOVES: tuple[Move, ...] = (
    report, work, consult, outage, speak, answer, interrupt, intervene, configure, race, crash, tear, leave, rewind,
    fork,
)  # fmt: skip
