"""Chains whose maps were spools in release 0.1. stored/maps-1.json has a loader state of each, made by that release."""

from torch.utils.data.datapipes.iter import IterableWrapper


def odd(number):
    return number % 2 == 1


def maps(pipe):
    return {
        "filter": pipe.filter(odd),
        "shuffle, filter": pipe.shuffle().filter(odd),
        "filter, shuffle": pipe.filter(odd).shuffle(buffer_size=20),
        "shuffle, filter, take": pipe.shuffle().filter(odd).take(50),
        "two shuffles": pipe.shuffle().filter(odd) + pipe.take(30).shuffle(),
        "zip": pipe.shuffle().filter(odd).zip(pipe.shuffle(), strict=False),
        "batch": pipe.shuffle().batch(3),
        "bucket": pipe.shuffle().bucket_by_length(3, length=abs),
        "foreign": IterableWrapper(range(99)).shuffle(),
        "header": pipe.header(50),
        "shuffle, header": pipe.shuffle().header(50),
        "header, shuffle": pipe.header(50).shuffle().map(str),
        "header, skip": pipe.shuffle().header(50).skip(3),
        "enumerate": pipe.enumerate(),
        "cycle": pipe.shuffle().cycle(2),
        "random_split": pipe.random_split({"a": 3, "b": 1}, 7)[1],
        "random_split, shuffle": pipe.shuffle().random_split({"a": 3, "b": 1}, 7, 200)[0].shuffle(),
    }
