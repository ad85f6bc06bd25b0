"""Runs on a fleet of workers. Temporal assigns each run to a worker, and Postgres holds all of its state.

`orders` is what a worker is asked to do, `queue` submits that to Temporal, and a `worker` makes an `attempt` at it.
`heartbeats` tracks the workers, `budget` a batch's totals, and `workspace` a run's files, with `repositories` and
`images`. `dispatcher` submits a batch, and `client` drives one run. `local` starts the servers on this machine, and
`worker_pool` their workers. The stores and leases are in `adapters.postgres`.
"""
