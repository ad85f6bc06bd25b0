"""Environments: where commands run and files live."""

ENVIRONMENTS = {
    "local": "runtime.adapters.environments.local:Local",
    "bubblewrap": "runtime.adapters.environments.bubblewrap:Bubblewrap",
}
