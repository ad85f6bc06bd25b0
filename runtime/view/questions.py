"""Resolves a run's open question into its subject and choices, and turns a choice into inputs."""

from msgspec.structs import replace

from runtime.core.state import OpenAction, State
from runtime.schemas import events as ev
from runtime.schemas.updates import Choice, Question
from runtime.view.wording import describe, quoted

BATCH_CHARS = 4000
"""One answer covers no more than a person will read."""
RAISABLE = {"steps": "step_limit", "cost": "cost_limit"}
"""The limits that an answer can raise, each with its setting."""
EDITORS = "write_file", "edit_file", "apply_patch"
REPLY = Choice("reply", "the answer")
STOP = Choice("reject", "stop")
NOT_YET = Choice("revise", "edit the plan"), Choice("reject", "keep planning; or type what to change")


def question_of(state: State) -> Question | None:
    """Returns the open question, without the preview, which needs the disk."""
    if (asked := state.question) is None:
        return None
    question = Question(asked.kind, asked.text, (REPLY,), asked.action, run=state.run, seq=asked.seq, time=asked.time)
    if asked.kind == "approval" and (item := state.action(asked.action)):
        return _approval(question, item, state)
    if asked.kind == "question" and (item := state.action(asked.action)) and item.pause:
        return replace(question, choices=(*(Choice("pick", label) for label in item.pause.choices), REPLY))
    if asked.kind == "plan":
        mode = "confirm" if state.config.agent.mode == "plan" else state.config.agent.mode
        return replace(question, choices=(Choice("allow", f"approve, and build it in {mode} mode"), *NOT_YET))
    if asked.kind == "finish":
        return replace(question, choices=(Choice("allow", "accept, and leave"), Choice("message", "the next task")))
    if asked.kind == "limit" and state.limit:
        limit = state.limit.limit
        choices = [Choice("allow", "go on")] if limit == "policy" else []
        if limit in RAISABLE:
            choices.append(Choice("raise", "the new limit; 0 is none"))
        else:
            choices.append(Choice("message", "goes to the model"))
        used = state.step if limit == "steps" else state.spend.cost
        return replace(question, choices=(*choices, STOP), limit=limit, used=used)
    return question


def picks(question: Question) -> dict[str, Choice]:
    """Returns the answers that the model offers, by the keys that pick them.

    The keys are numbers, but letters if an answer is a number itself: among 3, 5 and 10, typing 3 must not give 10.
    """
    offered = [choice for choice in question.choices if choice.kind == "pick"]
    keys = "abcdefghi" if any(choice.label.isdigit() for choice in offered) else "123456789"
    return dict(zip(keys, offered, strict=False))


def picked(question: Question, text: str) -> Choice | None:
    """Returns the model's offer that a typed line names by its key."""
    return picks(question).get(text.strip().lower())


def with_modes(question: Question, state: State, sandbox_works: bool) -> Question:
    """Returns an approval or a plan with the offers of the modes that ask less."""
    mode, offers = state.config.agent.mode, []
    if question.kind == "plan" and mode == "plan":
        offers.append(Choice("edits", "approve, and build it in edits mode: edits go ahead"))
        if sandbox_works:
            offers.append(Choice("auto", "approve, and build it in auto mode: in a sandbox"))
    if question.kind == "plan":
        return replace(question, choices=(question.choices[0], *offers, *NOT_YET))
    if mode == "confirm" and question.subject and question.subject.tool in EDITORS:
        offers.append(Choice("edits", "switch to edits mode: edits go ahead"))
    if mode in ("confirm", "edits") and sandbox_works:
        offers.append(Choice("auto", "switch to auto mode: work in a sandbox"))
    return replace(question, choices=(*question.choices[:-1], *offers, question.choices[-1]))


def inputs_for(question: Question, choice: Choice) -> list[ev.Input]:
    """Returns the events that carry out a choice. A new limit or mode needs a change of settings instead."""
    if choice.kind == "message":
        # Only a yes lets a step past the exit policy, so the message alone would meet the same question.
        leave = [ev.UserAnswered(True)] if question.limit == "policy" else []
        return [*leave, ev.UserMessage(choice.text)]
    if choice.kind == "revise":
        return [
            ev.UserAnswered(False, (question.action,), revision=choice.text if choice.text.strip() else question.text)
        ]
    later = question.later_ids if choice.kind == "batch" else ()
    actions = (question.action, *later) if question.action else ()
    text = choice.label if choice.kind == "pick" else choice.text
    return [ev.UserAnswered(choice.kind != "reject", actions, text, choice.grants)]


def _approval(question: Question, item: OpenAction, state: State) -> Question:
    choices = [Choice("allow", "allow")]
    if item.pause:
        verdict, subagent = item.pause.verdict, str(item.action.arguments.get("agent", ""))
        question = replace(question, subject=item.pause.subject, subagent=subagent)
    else:
        verdict = item.verdict
        question = replace(question, subject=item.subject)
        waiting = (other for other in state.actions if other.by == "model" and other.stage == "proposed")
        known = (other for other in waiting if not ((tool := state.setup.tool(other.action.tool)) and tool.converts))
        later = {other.id: other.action for other in known if other.id > item.id and not other.cancelled}
        if later and sum(len(describe(action)) for action in later.values()) <= BATCH_CHARS:
            question = replace(question, later=tuple(later.values()), later_ids=tuple(later))
            choices.append(Choice("batch", f"allow the batch of {len(later) + 1}"))
    if verdict and verdict.grants:
        choices.append(Choice("always", f"always allow {quoted(verdict.grants)} in this run", verdict.grants))
        choices.append(Choice("project", "the same, and keep that for this project", verdict.grants))
    choices.append(Choice("reject", "reject; or type what to do instead"))
    return replace(question, choices=tuple(choices), reason=(verdict.reason or verdict.rule) if verdict else "")
