"""This process's place among those that torchrun started."""

import os


def n_ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if n_ranks() > 1 else 0
