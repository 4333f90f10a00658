"""What an engine holds, and its file format."""
