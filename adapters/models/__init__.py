"""Models: the transports, and what they share."""

MODELS = {
    "direct": "runtime.adapters.models.direct:Direct",
    "messages": "runtime.adapters.models.direct:Direct",
    "responses": "runtime.adapters.models.direct:Direct",
    "litellm": "runtime.adapters.models.litellm.client:LiteLLM",
    "deterministic": "runtime.adapters.models.deterministic:Deterministic",
}
