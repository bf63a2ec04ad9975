import time
from datetime import UTC, date, datetime, timedelta

import pytest

from broker_daemon.client import BrokerError
from broker_daemon.client.times import to_ms


@pytest.mark.parametrize(
    ("moment", "start", "end"),
    [
        ("2024-02-28", datetime(2024, 2, 28), datetime(2024, 2, 29)),
        (" 2024/2/28", datetime(2024, 2, 28), datetime(2024, 2, 29)),
        (date(2024, 2, 28), datetime(2024, 2, 28), datetime(2024, 2, 29)),
        ("2024-02", datetime(2024, 2, 1), datetime(2024, 3, 1)),
        ("2024-12", datetime(2024, 12, 1), datetime(2025, 1, 1)),
        ("2024-02-28 9:30", datetime(2024, 2, 28, 9, 30), datetime(2024, 2, 28, 9, 30)),
        ("2024-02-28t09:30:05z", *[datetime(2024, 2, 28, 9, 30, 5, tzinfo=UTC)] * 2),
    ],
)
def test_dates(moment, start, end):
    assert (to_ms(moment), to_ms(moment, is_end=True)) == (start.timestamp() * 1000, end.timestamp() * 1000)


@pytest.mark.parametrize("moment", ["2d", "2 days ago", "48H", timedelta(days=2)])
def test_a_length_of_time_is_that_long_ago(moment):
    assert to_ms(moment) / 1000 == pytest.approx(time.time() - 2 * 86400, abs=60)


@pytest.mark.parametrize("moment", ["03/04/2024", "2024-13-01", "7", "soon", "9999999999w", ""])
def test_what_is_unclear_is_refused(moment):
    with pytest.raises(BrokerError, match="is not a time"):
        to_ms(moment)
