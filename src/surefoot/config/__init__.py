"""The config schema, its loader and validation, and the presets."""
