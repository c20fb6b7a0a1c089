"""Scores a controller file in simulation, independently of how it was trained."""
