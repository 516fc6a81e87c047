"""The public results classes: labels on arrays, with no linear algebra of their own."""
