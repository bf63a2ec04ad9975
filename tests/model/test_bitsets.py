import random

from broker_daemon.model.bitsets import Column, members, set_of


def test_a_column_answers_as_a_list_of_its_values_would():
    rng, column, values = random.Random(0), Column(), [0] * 40
    for _ in range(200):
        number = rng.randrange(40)
        values[number] = rng.randrange(2 ** rng.randrange(12))
        column.set(number, values[number])
        some = sorted(rng.sample(range(40), 10))
        theirs, amount = [values[each] for each in some], rng.randrange(1, 300)
        assert column.total(set_of(some)) == sum(theirs)
        assert column.most(set_of(some)) == max(theirs)
        assert list(members(column.least(set_of(some)))) == [n for n in some if values[n] == min(theirs)]
        assert list(members(column.at_least(amount))) == [n for n in range(40) if values[n] >= amount]
