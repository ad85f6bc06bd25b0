select pg_advisory_xact_lock(hashtext('runtime'));
create schema if not exists runtime;

create table if not exists runtime.batches (
    id text primary key,
    cost_limit float8 not null,
    call_limit bigint not null,
    cost float8 not null default 0,
    calls bigint not null default 0,
    unpriced text not null default '',
    dearest float8,
    tickets bigint not null default 0
);

-- A request that waits or is in flight. Once settled, it counts in its batch's row instead.
create table if not exists runtime.requests (
    id text primary key,
    batch text not null,
    ticket bigint not null,       -- Its place in the batch's line.
    task text not null,
    epoch bigint not null,        -- With the task, the lease that it was made under.
    estimate float8 not null,
    stake float8 not null
);

-- A run that workers carry on. Its subagents have logs, but no row here.
create table if not exists runtime.tasks (
    run text primary key,
    epoch bigint not null,        -- The turn, then Temporal's attempt. Only its holder may write.
    busy boolean not null,        -- It is queued, or a worker has it.
    worker text,
    "order" bytea not null,
    files bytea,                  -- The workspace, as the last logged action left it.
    result bytea
);

create table if not exists runtime.runs (
    id text primary key,
    task text not null,
    epoch bigint not null,
    writer text,
    written timestamptz not null default now()
);

create table if not exists runtime.events (
    run text references runtime.runs on delete cascade,
    seq integer,
    line bytea not null,          -- As in events.jsonl, checksum and all.
    primary key (run, seq)
);

create table if not exists runtime.blobs (digest text primary key, content bytea not null);

-- A git pack, in blobs, of what a tree holds beyond its base.
create table if not exists runtime.snapshots (
    tree text primary key,
    base text references runtime.snapshots,
    parts text[] not null
);
create index if not exists snapshots_on_base on runtime.snapshots (base);

create table if not exists runtime.kept (run text, tree text references runtime.snapshots, primary key (run, tree));
create index if not exists keepers_of_tree on runtime.kept (tree);
