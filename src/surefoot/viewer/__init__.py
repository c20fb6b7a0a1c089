"""Interactive control of a simulated robot from a browser."""
