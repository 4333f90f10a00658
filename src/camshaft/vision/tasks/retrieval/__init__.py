"""Embeddings, and retrieval by them: of a class among reference images, and between images and texts."""
