"""HTML reports, charts, pictures and videos of a run."""
