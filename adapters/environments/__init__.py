"""Environments: where commands run and files live."""

ENVIRONMENTS = {
    "local": "runtime.adapters.environments.local:Local",
    "bubblewrap": "runtime.adapters.environments.bubblewrap:Bubblewrap",
    "docker": "runtime.adapters.environments.docker:Docker",
    "podman": "runtime.adapters.environments.docker:Podman",
    "singularity": "runtime.adapters.environments.singularity:Singularity",
    "apptainer": "runtime.adapters.environments.singularity:Singularity",
    "swerex": "runtime.adapters.environments.swerex:Swerex",
}
