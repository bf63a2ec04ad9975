"""Long inputs, which show work that grows too fast. Left alone, the fuzzer would take hours to reach them."""

from random import Random

import atheris

STRETCHED_SHARE = 0.002  # they are slow to run


def mutate(data, max_size, seed):
    return changed(data, max_size, Random(seed))


def changed(data, max_size, random):
    """A small change, or now and then a few of the bytes repeated up to 100,000 times."""
    if not data or random.random() > STRETCHED_SHARE:
        return atheris.Mutate(data, min(len(data) + 64, max_size))
    start = random.randrange(len(data))
    piece = data[start : start + random.choice([1, 1, 2, 3, 5, 8, 13, 40, 100])]
    times = min(10 ** random.randint(2, 5), (max_size - len(data)) // len(piece))
    return data[:start] + piece * times + data[start:]
