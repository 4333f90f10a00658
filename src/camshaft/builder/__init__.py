"""The stages of a build, in order, and the check that ends it."""
