"""The penalised terms of a formula: ``s``, ``te`` and ``re``."""
