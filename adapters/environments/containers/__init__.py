"""The environments that are reached only through a shell: Docker, Podman, Apptainer and SWE-ReX."""
