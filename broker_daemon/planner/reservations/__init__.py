"""Advance reservations. A reservation has windows, and each window holds parts of hosts for a time.

planner         the site's planner, which joins all of this to the ordinary one
registry        the reservations: adding, changing, removing and ending them
schedule        their windows on the timelines, indexed by `intervals`

Finding windows, from the whole down to its parts:

admission       grants a reservation or refuses it, in the words of `refusals`
arranging       its occurrences, stages and gangs
search          the first or last start of one window, within the owner's `quota`
demands         the hosts for one window, out of a `vacancy`

Afterwards:

repairs         keeps windows whole when hosts are lost, by `relocation`
reserved_jobs   the jobs that name a reservation, placed by a `window_planner` for each window
explaining      why a job waits for a reservation, or behind one
"""
