"""Makes a precision explicit in the graph's types."""
