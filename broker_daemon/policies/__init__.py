"""The rules that a site chooses in its configuration.

verdicts      what a policy is shown, and what it may answer
chains        runs the next three in their configured order
acceptance    whether the site takes a job
location      which peers are asked to run it
distribution  whether it is offered to a peer
transfer      "run it here?", a rule that acceptance and distribution share
order         the queue orders, of which the default is in `fair/`
quotas        how much one user may reserve
"""
