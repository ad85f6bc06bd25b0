"""Runs on a fleet of workers. Temporal says who works on a run, and Postgres holds all that the run is.

`orders` is what a worker is asked to do, and `leases` lets one worker at a time do it. `store` keeps logs and blobs,
`snapshots` the files' history, and `workspace` their latest state, with `repositories` and `images` for what a
snapshot cannot see. `attempt` is one worker's go at one run.
"""
