"""Loads litellm once per process, in the background and with its own downloads off. The import takes seconds."""

import gc
import logging
import os
import sys
import threading
from concurrent.futures import Future
from functools import cache
from importlib import import_module
from typing import Any

from runtime.adapters.secrets.keys import DISPLACED

SWITCHES = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it loads the nearest .env
}
SET_BY_LITELLM = ("TIKTOKEN_CACHE_DIR",)
SWITCH_INTERVAL_SECONDS = 0.0002
IMPORTING = threading.Lock()
"""Held for a long import in a thread. Two threads that import pydantic at once can see half a module."""


@cache
def begin() -> Future[Any]:
    """Starts the import. Its thread is a daemon, so that leaving the program never waits for it."""
    DISPLACED.update({name: os.environ.get(name) for name in (*SWITCHES, *SET_BY_LITELLM)})
    os.environ.update(SWITCHES)
    loading: Future[Any] = Future()
    loading.set_running_or_notify_cancel()  # a run that stops waiting must not cancel it for the others
    threading.Thread(target=_import, args=(loading,), name="import litellm", daemon=True).start()
    return loading


async def loaded() -> Any:
    """Returns the litellm module, once it has been imported."""
    import asyncio

    return await asyncio.wrap_future(begin())


class _LazyTokenizer:
    """Loads the tokenizer on first use. litellm hands one to every route, though hardly any uses it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module("litellm.litellm_core_utils.default_encoding").encoding, name)


def _import(loading: Future[Any]) -> None:
    collecting, interval = gc.isenabled(), sys.getswitchinterval()
    gc.disable()  # it would scan the growing heap again and again, which doubles the time
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)  # the other threads wait this long after each system call
    # httpx would load its command line, and with it rich, which the terminal may be importing at the same moment.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        with IMPORTING:
            litellm: Any = import_module("litellm")
        litellm.suppress_debug_info = True
        litellm.disable_token_counter = True  # or its guess stands in for usage that a provider did not send
        litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # a file may well hold a hundred equal lines
        litellm.main.encoding = _LazyTokenizer()
        if "LITELLM_LOG" not in os.environ:  # its warnings would land amid the conversation, and may quote a key
            logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)
        gc.freeze()  # no later collection, the one at exit included, walks its million objects
        loading.set_result(litellm)
    except BaseException as error:
        loading.set_exception(error)
    finally:
        sys.setswitchinterval(interval)
        if collecting:
            gc.enable()
