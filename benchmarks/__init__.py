"""Times camshaft beside PyTorch. docs/benchmarks.md has the method."""
