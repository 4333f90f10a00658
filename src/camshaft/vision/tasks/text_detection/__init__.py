"""Text detection: regions of text found in a probability map, and scored as in ICDAR 2015."""
