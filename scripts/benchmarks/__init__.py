"""The rows of benchmark.py, and the alternatives that they run beside."""
