"""Command terms and command sampling."""
