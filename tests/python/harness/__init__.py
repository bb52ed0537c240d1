"""What the Python tests and the interface benchmarks share."""
