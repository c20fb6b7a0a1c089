"""A user's program that uses every command, option, config key and Python name of the manual.

It is the compatibility contract. It may use only what the manual shows, and it changes only together with an upgrade
step in CHANGELOG.md. `test_documented_program.py` runs it, and checks it against the manual in both directions.
"""
