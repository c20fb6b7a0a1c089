"""The scores and protocols that are specific to the two reproduced papers, which the README cites."""
