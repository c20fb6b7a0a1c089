"""Reinforcement learning algorithms. They operate on arrays, and do not depend on robots, physics or tasks."""
