from estimix.aliases import Ints

BUNDLE: int

def interleave(codes: Ints, firsts: Ints, places: int) -> Ints: ...
