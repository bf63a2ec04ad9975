"""Whose turn it is.

queue   the waiting jobs, in lanes of like jobs, and their order
passes  one pass: start jobs in order, then backfill
plans   the planned starts that backfill may not delay
pacing  when a pass is due
trials  a pass that is undone again, to answer "what if"
"""
