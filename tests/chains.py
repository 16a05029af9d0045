"""Chains over the integers from 0 to 100, each with the records that one epoch must give under any loader."""

from torch.utils.data.datapipes.iter import IterableWrapper

import corpuspipes as cp


def odd(number):
    return number % 2 == 1


def tagged_chains(pipe):
    everything, negative = list(range(101)), pipe.map(int.__invert__)
    shuffled = pipe.shuffle()
    rejoined = shuffled.skip(40) + shuffled.take(40)
    return {
        "plain": (pipe, everything),
        "sharding_filter": (pipe.sharding_filter(), everything),
        "skip and take": (pipe.skip(10).take(77), everything[10:87]),
        "+": (pipe + negative, list(range(-101, 101))),
        "mix": (cp.mix([pipe.take(18), negative.take(5)], [3, 1]), list(range(-5, 18))),
        "shuffle": (pipe.shuffle(), everything),
        "split a shuffle": (rejoined, everything),
        "filter": (pipe.filter(odd).map(abs), everything[1::2]),
        "batch": (pipe.batch(4), everything),
        "filter, then skip": (pipe.filter(odd).skip(10).take(30), everything[21:81:2]),
        "+ a pipe that cannot seek": (pipe + IterableWrapper([-1, -2, -3]), list(range(-3, 101))),
        "filter, then +": (pipe.filter(odd) + negative, list(range(-101, 0)) + everything[1::2]),
        "zip with a filter": (pipe.take(50).zip(pipe.filter(odd)).map(sum), list(range(1, 150, 3))),
        "bucket": (pipe.bucket_by_length(max_tokens=200, length=abs, pool_size=16), everything),
    }


def flat(items):
    return [number for item in items for number in (item if isinstance(item, list) else [item])]


def all_at_once(pipe):
    """Every chain in one pipe, so that one set of slowly spawned workers tests them all."""
    chains = tagged_chains(pipe)
    first, *rest = (chain.map(Tag(name)) for name, (chain, _) in chains.items())
    return first.concat(*rest), {name: expected for name, (_, expected) in chains.items()}


class Tag:
    def __init__(self, name):
        self.name = name

    def __call__(self, item):
        return self.name, flat([item])


def by_tag(items):
    found = {}
    for name, numbers in items:
        found.setdefault(name, []).extend(numbers)
    return {name: sorted(numbers) for name, numbers in found.items()}
