"""Batched physics simulation: the engine protocol, its state types, domain randomisation and the engines."""
