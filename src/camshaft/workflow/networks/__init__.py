"""One module for each network's own spec keys."""
