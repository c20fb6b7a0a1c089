"""Simulated sensors and hardware effects: noise, bias, latency and pushes."""
