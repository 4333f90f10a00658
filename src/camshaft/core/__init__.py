"""What every layer shares: errors, dtypes, the index algebra, files and progress."""
