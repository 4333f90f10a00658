"""Sets or frees a model's batch size, even where its export baked the old one in."""
