"""Terrain generators, file loaders and height queries. They do not depend on any robot or physics engine."""
