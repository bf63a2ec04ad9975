"""Whose turn it is.

lanes   like jobs of one user, which a pass treats as one
queue   all the lanes, and their order
turns   walking that order
passes  one pass: start jobs in order, then backfill
plans   the planned starts that backfill may not delay
pacing  when a pass is due
trials  a pass that is undone again, to answer "what if"
"""
