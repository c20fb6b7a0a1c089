"""Rigid-body dynamics of a floating base with limbs of hinge joints, in plain JAX and vectorised across worlds.

Limbs with the same structure form a group, and are computed together: each scalar of the equations is an array of shape
(limbs, worlds), or (1, worlds) for the base. Vectors and matrices are Python lists of such arrays, because arrays of
shape (worlds, 3) vectorise badly. Spatial vectors are (angular, linear), about the base origin and in base coordinates.
"""
