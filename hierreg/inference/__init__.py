"""Uncertainty and tests, computed from a fit."""
