"""Summaries, comparison tables and plots."""
