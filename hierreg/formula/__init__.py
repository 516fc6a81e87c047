"""From formulas and arrays to the columns of a model."""
