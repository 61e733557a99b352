from estimix.aliases import Ints

BUNDLE: int
BLOCK_ROWS: int

def interleave(codes: Ints, firsts: Ints, strides: Ints, places: int) -> Ints: ...
