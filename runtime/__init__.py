"""An async, event-sourced agent runtime. Names load on first use, so importing this costs nothing."""

from importlib import import_module

TYPE_CHECKING = False  # `typing` takes longer to import than all the rest
if TYPE_CHECKING:
    from runtime.adapters.tools.context import Context as Context
    from runtime.adapters.tools.tool import tool as tool
    from runtime.app.agent import Agent as Agent
    from runtime.app.archive import Recording as Recording
    from runtime.app.archive import load as load
    from runtime.app.archive import runs as runs
    from runtime.app.batch.scorers import Trial as Trial
    from runtime.app.evaluate import evaluate as evaluate
    from runtime.app.host import Host as Host
    from runtime.app.report.summary import Report as Report
    from runtime.app.run import Run as Run
    from runtime.app.run import RunRecord as RunRecord
    from runtime.app.services import Services as Services
    from runtime.core.past import PastAction as PastAction
    from runtime.core.policies import Case as Case
    from runtime.core.policies import Progress as Progress
    from runtime.core.policies import Ruling as Ruling
    from runtime.core.policies import confirm_policy as confirm_policy
    from runtime.core.policies import exit_policy as exit_policy
    from runtime.errors import Failure as Failure
    from runtime.errors import InputError as InputError
    from runtime.errors import StaleAnswer as StaleAnswer
    from runtime.errors import ToolError as ToolError
    from runtime.schemas import events as events
    from runtime.schemas import updates as updates
    from runtime.schemas.actions import Outcome as Outcome
    from runtime.schemas.actions import Verdict as Verdict

__version__ = "0.1.0"

_EXPORTS = {
    "app.agent": ["Agent"],
    "app.archive": ["Recording", "load", "runs"],
    "app.batch.scorers": ["Trial"],
    "app.evaluate": ["evaluate"],
    "app.report.summary": ["Report"],
    "app.host": ["Host"],
    "app.run": ["Run", "RunRecord"],
    "app.services": ["Services"],
    "adapters.tools.context": ["Context"],
    "adapters.tools.tool": ["tool"],
    "core.past": ["PastAction"],
    "core.policies": ["Case", "Progress", "Ruling", "confirm_policy", "exit_policy"],
    "errors": ["Failure", "InputError", "StaleAnswer", "ToolError"],
    "schemas.actions": ["Outcome", "Verdict"],
}
__all__ = ["events", "updates", *(name for names in _EXPORTS.values() for name in names)]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("events", "updates"):
            return import_module(f"runtime.schemas.{name}")
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"runtime.{module}"), name)
        raise AttributeError(f"module 'runtime' has no attribute {name!r}")
