"""The controller: one pure function from sensor signals and a command to motor targets.

Training calls these functions, and the controller file is traced from them. Every array has shape (batch, n).
"""
