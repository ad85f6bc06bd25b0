"""A strict fake provider: a real HTTP server on loopback that answers 400 to what a real provider would.

    with Provider(sh("ls"), Refusal(429), "Done.") as provider:
        Agent(provider.settings()).run("List the files.")
    assert provider.requests[-1]["messages"][-1]["role"] == "tool"

It speaks Chat Completions, Anthropic Messages and OpenAI Responses. Leaving the block fails the test if any request
broke a provider's rules.
"""

from tests.provider.script import Answer, Call, Raw, Refusal
from tests.provider.server import Provider

__all__ = ["Answer", "Call", "Provider", "Raw", "Refusal"]
