"""The data path on a GPU: decoding, resampling, and reducing a network's outputs before they come back."""
