import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.zones import zone_named


@pytest.mark.parametrize("parts", [127, 2000])
def test_a_name_of_many_parts_is_no_zone(parts):
    with pytest.raises(BrokerError, match="not a time zone"):
        zone_named("e/" * parts + "P")
