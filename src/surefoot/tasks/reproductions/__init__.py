"""Terms that are specific to the two reproduced papers. No general term depends on this package."""
