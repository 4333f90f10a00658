"""Chooses each kernel's tactics, by measurement where there is a GPU."""
