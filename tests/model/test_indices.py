import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_daemon.model import indices
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import Selector

ranges = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 25), st.integers(1, 6)), min_size=1, max_size=4
)


def both_forms(pieces):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in pieces)
    numbers = {number for first, length, step in pieces for number in range(first, first + length + 1, step)}
    return indices.parse_indices(text), numbers


@settings(derandomize=True, max_examples=500)
@given(ranges, ranges)
def test_ranges_behave_as_sets(left_pieces, right_pieces):
    (left, left_set), (right, right_set) = both_forms(left_pieces), both_forms(right_pieces)
    inside, outside = indices.split(left, right)
    for found, expected in [
        (left, left_set),
        (inside, left_set & right_set),
        (outside, left_set - right_set),
        (indices.union(left, right), left_set | right_set),
        (indices.without_first(left), left_set - {min(left_set)}),
        (indices.parse_indices(indices.format_indices(left)), left_set),
    ]:
        assert list(indices.members(found)) == sorted(expected)
        assert indices.count(found) == len(expected)
        assert {number for number in range(100) if indices.contains(found, number)} == expected


def test_splitting_a_huge_array_keeps_it_in_ranges():
    inside, outside = indices.split(indices.parse_indices("1-9000000:2"), indices.parse_indices("10-8000000"))
    assert indices.format_indices(inside) == "11-7999999:2"
    assert indices.format_indices(outside) == "1-9:2,8000001-8999999:2"


@pytest.mark.parametrize(
    ("operation", "left", "right", "expected"),
    [
        (indices.common, (1, 10**15, 1), (3, 10**15 - 7, 10), "3-999999999999993:10"),
        (indices.common, (0, 10**15, 4), (2, 10**15 - 2, 6), "8-999999999999992:12"),
        (indices.without, (1, 10**15, 1), (1, 10**15 - 1, 2), "2-1000000000000000:2"),
        (indices.union, (1, 10**15, 1), (5, 10**15, 5), "1-1000000000000000"),
        (indices.union, (1, 10**15 - 1, 2), (2, 10**15, 2), "1-1000000000000000"),
        (indices.union, (1, 10**15 - 1, 2), (500, 500, 1), "1-499:2,500,501-999999999999999:2"),
    ],
)
def test_ranges_with_steps_are_not_walked_task_by_task(operation, left, right, expected):
    assert indices.format_indices(operation((left,), (right,))) == expected


@pytest.mark.parametrize("text", ["", "5-1", "1-5:0", "a", "1,,2", "-3", "1-999999999"])
def test_a_bad_array_is_refused(text):
    with pytest.raises(BrokerError):
        indices.parse_indices(text)


@pytest.mark.parametrize("text", ["12", "12_0", "12_[1-9:2,20]"])
def test_an_id_prints_as_it_was_written(text):
    assert str(Selector.parse(text)) == text
