"""Seeded damage to good inputs. PTHETA_FUZZ=100 tries a hundred times as many."""

import os
import random
import tracemalloc
from collections import Counter

import ptheta

TIMES = int(os.environ.get("PTHETA_FUZZ", "1"))

_ODD = [
    *"\"'()[]{}<>|,;:.=#%\\/-+_ \t\n\r\0\x1f\x85\ufeff\u2028²٣é中",
    *("", "..", "->", "nan", "inf", "1e999", "-1", "0", "9" * 30, "9" * 5000, "NA", "2024-02-30"),
]
_MOST_BYTES = 2**27


def damaged(text, rng):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(text) + 1)
        end = min(start + rng.choice([0, 1, 1, 3, 10, 100]), len(text))
        other = rng.randrange(len(text) + 1)
        new = rng.choice(
            [
                rng.choice(_ODD),
                rng.choice(_ODD),
                rng.choice(_ODD)[:2] * rng.choice([2, 2, 300]),
                text[other : other + rng.randrange(12)],
                text[start:end] * rng.choice([0, 2, 40]),
            ]
        )
        text = text[:start] + new + text[end:]
    return text


def fuzz(read, examples, count, damage=damaged):
    """Each input gives a result or one of our errors, and both happen."""
    rng, outcomes = random.Random(0), Counter()
    for example in examples:
        read(example)
    for _ in range(count * TIMES):
        given = damage(rng.choice(examples), rng)
        try:
            read(given)
            outcomes["read"] += 1
        except ptheta.PthetaError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"The input was {given!r:.2000}")
            raise
    assert outcomes["read"] and outcomes["refused"]


def is_refused_in_little_memory(read, given):
    tracemalloc.start()
    try:
        read(given)
    except ptheta.PthetaError:
        return tracemalloc.get_traced_memory()[1] < _MOST_BYTES
    finally:
        tracemalloc.stop()
    return False
