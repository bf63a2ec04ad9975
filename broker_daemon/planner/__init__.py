"""Decides where and when jobs run. Start at `planner.Planner`, which is all that the core calls.

What goes in and out:

    jobs         a waiting job, a running task, the result of a pass
    settings     the `[planner]` table
    requests     hierarchical requests as users write them, with their `filters`
    order        what a queue order must provide; `matcher` is the same for the hosts' ads

How it is decided, each package built on those above it:

    capacity/      what hosts, queues and caps have free over time
    placement/     where one job fits, now or later
    queueing/      whose turn it is: passes over the queue, planned starts and backfill
    explaining/    why a job waits or is refused
    reservations/  a subclass of `Planner` that adds advance reservations

A set of hosts is an integer with one bit for each. Work is counted against a budget, and whatever may
take long is a generator that pauses when that runs out (`steps`).
"""
