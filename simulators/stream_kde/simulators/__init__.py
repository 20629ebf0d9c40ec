"""Seeded signals with known densities and dynamics."""
