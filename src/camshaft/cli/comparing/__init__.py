"""The parts of `camshaft compare` that are slow to import."""
