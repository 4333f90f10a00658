"""`camshaft compare`: where an engine parts from its model, and which kernel is to blame."""
