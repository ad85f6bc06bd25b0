"""Environments: where commands run and files live."""

ENVIRONMENTS = {
    "local": "runtime.adapters.environments.local:Local",
    "bubblewrap": "runtime.adapters.environments.sandbox.bubblewrap:Bubblewrap",
    "docker": "runtime.adapters.environments.containers.docker:Docker",
    "podman": "runtime.adapters.environments.containers.docker:Podman",
    "singularity": "runtime.adapters.environments.containers.singularity:Singularity",
    "apptainer": "runtime.adapters.environments.containers.singularity:Singularity",
    "swerex": "runtime.adapters.environments.containers.swerex:Swerex",
}
