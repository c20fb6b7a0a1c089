"""Neural network layers and architectures."""
