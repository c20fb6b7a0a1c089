"""A simulated robot behind the runtime's hardware interface."""
