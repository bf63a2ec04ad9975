"""Where one job fits.

shapes     a request as it is worked out once, and a `Placement` of it
fitting    whether it fits now, or ever
floors     a rough test that rules out many jobs at once
packing    which of the hosts with room to take
hierarchy  the same for a request that spans hosts
earliest   its first later start; `earliest_hierarchy` and `lookahead` serve that
holds      putting a placement on the timelines
"""
