"""The stage of a build that gives each node its precision."""
