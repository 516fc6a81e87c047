"""Criteria for choosing penalties, and the one search over them."""
