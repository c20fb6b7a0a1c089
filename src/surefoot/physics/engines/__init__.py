"""Implementations of the engine protocol. Other packages build them by name, through `physics.registry`."""
