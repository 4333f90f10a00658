"""Open-vocabulary detection: boxes, and perhaps masks, for the phrases of a caption."""
