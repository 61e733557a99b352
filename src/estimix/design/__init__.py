"""Turns a formula and a frame, or arrays, into checked float64 columns with names."""

from estimix.design.build import build_design
from estimix.design.design import Block, Design
from estimix.design.encoder import Encoder, new_offsets, new_response, new_rows, new_smooths
from estimix.design.formula.scope import caller_names
from estimix.design.observation import Observation
from estimix.design.weights import new_trials

__all__ = [
    "Block",
    "Design",
    "Encoder",
    "Observation",
    "build_design",
    "caller_names",
    "new_offsets",
    "new_response",
    "new_rows",
    "new_smooths",
    "new_trials",
]
