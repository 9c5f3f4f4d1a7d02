"""The kinds of finding that the rules have, for the parts that may not import the registry."""

from typing import Literal

Kind = Literal[
    "dead",
    "divergence",
    "exploding",
    "frozen",
    "non_finite",
    "precision",
    "vanishing",
]
