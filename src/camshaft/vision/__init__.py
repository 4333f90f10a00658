"""Images in, predictions and metrics out."""
