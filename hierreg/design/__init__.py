"""From formulas, frames and arrays to checked numeric columns."""
