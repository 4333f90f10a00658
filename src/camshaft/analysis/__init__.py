"""Looks at engines: what they hold and how fast they run."""
