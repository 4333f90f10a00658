"""The lowerings. Every module here is imported, which registers its operators."""
