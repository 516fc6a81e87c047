"""Bootstraps, simulation and posterior draws."""
