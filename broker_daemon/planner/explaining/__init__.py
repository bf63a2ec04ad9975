"""What users are told.

explainer    the answer to `broker why`, made of `reasons` and `suggestions`
refusals     why a job can never run
amounts      resources in words
"""
