"""Submitting, following and steering jobs, in one class."""

from broker_daemon.client.following import FollowCalls
from broker_daemon.client.steering import SteerCalls
from broker_daemon.client.submitting import SubmitCalls


class JobCalls(SubmitCalls, FollowCalls, SteerCalls):
    pass
