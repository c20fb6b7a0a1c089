"""Run directories, checkpoints and the training loop."""
