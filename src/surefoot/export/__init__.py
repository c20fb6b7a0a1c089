"""Exports controllers for deployment: as ONNX files, Python bundles and C libraries."""
