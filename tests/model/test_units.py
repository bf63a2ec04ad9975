import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.units import format_duration, format_size, parse_duration_s, parse_size_mb


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [("4G", 4096), ("4GiB", 4096), (" 4 gb", 4096), ("1.5G", 1536), ("512", 512), ("1K", 1), ("2T", 2 << 20)],
)
def test_sizes(text, mebibytes):
    assert parse_size_mb(text) == mebibytes


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90m", 5400),
        ("1:30:00", 5400),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("2-00:00:00", 172_800),
        ("1-12", 129_600),
        ("100:00:00", 360_000),
        ("1.1h", 3960),
        (45, 45),
    ],
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(
    ("text", "cause"), [("90", "no unit"), ("1:30", "ambiguous"), ("soon", "not a duration"), ("3x", "not a")]
)
def test_a_doubtful_duration_is_refused(text, cause):
    with pytest.raises(BrokerError, match=cause):
        parse_duration_s(text)


@pytest.mark.parametrize("text", ["", "-1G", "4X", "1,5G", "nan", "9" * 5000])
def test_a_bad_size_is_refused(text):
    with pytest.raises(BrokerError, match="not a size"):
        parse_size_mb(text)


@settings(derandomize=True)
@given(st.integers(0, 10**9))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration_s(format_duration(seconds)) == seconds


def test_sizes_print_in_the_largest_unit():
    assert [format_size(size) for size in (512, 1536, 4096, 3 << 20)] == ["512M", "1.5G", "4G", "3T"]
