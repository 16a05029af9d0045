"""Hashes that name stored files and seed orders. Both are part of stored formats, so neither may change."""

import hashlib


def digest(value: object) -> str:
    """A short name for a value made of strings, numbers, tuples and lists."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def derive_seed(*parts: int | str) -> int:
    """64 bits that depend on every part, so that (seed 1, epoch 0) and (seed 0, epoch 1) are unrelated."""
    return int.from_bytes(hashlib.sha256(",".join(map(str, parts)).encode()).digest()[:8], "little")
