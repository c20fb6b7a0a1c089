"""The built-in reward terms.

Penalties return negative values, so all weights are positive. A term's docstring is its comment in `surefoot show`.
"""
