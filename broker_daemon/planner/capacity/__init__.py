"""What there is, and how much of it is free over time.

cluster      all of the below in one object, with the time and the budget
timeline     the step function of booked amounts that every host and limit is
hosts        the hosts, and indexes that answer for all of them at once
free_times   the hosts in the order in which their cores come free
limits       site-wide counters, queues, parallel environments and caps
competition  which jobs compete for the same things
"""
