"""Byte mutations that imitate transmission errors, disk errors and faulty writers."""

import re
from collections.abc import Callable
from random import Random

MAX_BYTES = 1 << 18
NUMBERS = b"0 -1 1 0.5 1e-300 1e-30 1e-9 1e9 1e25 1e38 1e308 1e999 4294967296 999999999999".split()
WORDS = [
    *(bytes([mark]) for mark in b"\0\n\r\t ,;:|.-+e\"'()[]{}#%/\\\x1b\x7f\x80\xff"),
    *b"nan inf null true NaN [] {} [[]] '' time acc_x gyro label path (ms) (g) 12:30:01 ..".split(),
    *("\N{MINUS SIGN}".encode(), "\N{ARABIC-INDIC DIGIT THREE}²".encode(), b"\\ud800", b"9" * 400),
    *(b"\xff\xff\xff\x7f", b"\x00\x00\x80\x7f", b"\xff\xff\x7f\x7e", b"\x01\x00\x00\x00"),
]
_NUMBER = re.compile(rb"-?\d+(\.\d+)?")
_VALUE = re.compile(rb"""(?<=: )("[^"]*"|'[^']*'|\[[^][]*\]|\([^()]*\)|\w+)""")

Mutation = Callable[[Random, bytes, bytes, bytes], bytes]
"""Takes the bytes before a random span, the span, and the bytes after it."""


def _make_substitution(pattern: re.Pattern[bytes], choices: list[bytes], count: int) -> Mutation:
    """Return a mutation that replaces `count` matches (all if 0) with an item of `choices`."""

    def substitute_matches(random: Random, before: bytes, span: bytes, after: bytes) -> bytes:
        choice = random.choice(choices)
        return before + pattern.sub(lambda _: choice, span + after, count)

    return substitute_matches


def _overwrite_bytes(random: Random, before: bytes, span: bytes, after: bytes) -> bytes:
    word = random.choice([random.randbytes(1), random.choice(WORDS), bytes(len(span))])
    return before + word + (span + after)[len(word) :]


MUTATIONS: list[Mutation] = [
    *[_overwrite_bytes] * 4,
    lambda random, before, span, after: before,
    lambda random, before, span, after: before + after,
    lambda random, before, span, after: before + after + span,
    lambda random, before, span, after: before + span * random.choice([2, 30, 3000]) + after,
    lambda random, before, span, after: before + random.randbytes(len(span)) + span + after,
    lambda random, before, span, after: before + random.choice(WORDS) + span + after,
    lambda random, before, span, after: before + random.choice(WORDS) * 30_000 + span + after,
    lambda random, before, span, after: (before + after).replace(span[:1], random.choice(WORDS)),
    _make_substitution(_NUMBER, NUMBERS, 1),
    _make_substitution(_NUMBER, NUMBERS, 0),
    _make_substitution(_VALUE, NUMBERS + WORDS, 1),
]


def mutate_bytes(data: bytes, random: Random) -> bytes:
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        # Headers and directories hold most of a format's structure, so the ends get extra cases.
        start = int(len(data) * random.betavariate(0.4, 0.7))
        end = start + random.choice([1, 2, 4, 20, 200])
        data = random.choice(MUTATIONS)(random, data[:start], data[start:end], data[end:])
        data = data[:MAX_BYTES]
    return data
