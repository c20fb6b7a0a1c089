"""Utilities that have no knowledge of robots. The runtime imports some, so this file imports nothing."""
