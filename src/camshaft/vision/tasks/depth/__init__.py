"""Depth from one image, and disparity from a stereo pair."""
