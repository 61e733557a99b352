"""Turns a formula and a frame, or arrays, into checked float64 columns with names."""

from .build import build_design
from .design import Block, Design
from .encoder import Encoder, new_response, new_rows
from .scope import caller_names

__all__ = ["Block", "Design", "Encoder", "build_design", "caller_names", "new_response", "new_rows"]
