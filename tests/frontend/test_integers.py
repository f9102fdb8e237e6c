"""Python's integers that need all of 64 bits, or more."""

import bisect
import heapq

import numpy as np
import pytest

import funcgrad as fg
from funcgrad.errors import IntegerOverflowError
from tests.frontend.plain import check

BYTES = np.random.default_rng(6).integers(0, 256, 40, np.uint8)
MASK = 2**64 - 1


def multiplied_hash(data):
    h = 0xCBF29CE484222325
    for byte in data:
        h = ((h ^ int(byte)) * 0x100000001B3) & MASK
    return h, h >> 11, h % 1000, h % int(data[0]), h / 2**64, np.uint64(h), h > -3, max(h, 5)


def checksum(data):
    crc = MASK
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xC96C5795D7870F42 if crc & 1 else crc >> 1
    return ~crc & MASK, crc & -crc, bin(crc).count("1"), f"{crc:x}"


def generator(data):
    state, words, uniform, history = int(data[0]), np.zeros(30, np.uint64), np.zeros(30), []
    for i in range(30):
        state = (state * 6364136223846793005 + 0x9E3779B97F4A7C15) % 2**64
        state ^= ((state << 5) | (state >> 59)) & MASK
        words[i], uniform[i] = state, state * 2.0**-64
        history.append(state)
    return words, uniform, history, words.tolist()


def booleans(data):
    is_large = int(data[0]) > 3
    return -is_large, abs(is_large) + 1, sum(bin(x).count("1") for x in data)


def series(data):
    total, factorial = 0.0, 1
    for k in range(1, 70):
        factorial *= k
        total += (data[0] / 50) ** k / factorial + 1 / 2**k
    return total, factorial


def queue(data):
    heap = [(x % 7, int(x)) for x in data[:20]]
    heapq.heapify(heap)
    for x in data[20:]:
        heapq.heappush(heap, (x % 5, heapq.heappop(heap)[1]))
    ordered = np.sort(data)
    return heap, bisect.bisect(ordered, data[3]), bisect.bisect_left(ordered, data[3])


@pytest.mark.parametrize(
    "function", [multiplied_hash, checksum, generator, booleans, series, queue]
)
def test_it_gives_pythons_integers(function):
    check(function, BYTES)


@pytest.mark.parametrize("use", [lambda h: h + 1, lambda h: h ^ -5, lambda h: h * h % 1000])
def test_an_operation_that_would_lose_the_top_bit_raises(use):
    with pytest.raises(IntegerOverflowError):
        fg.imperative(lambda data: use(-int(data[0]) & MASK))(BYTES)
