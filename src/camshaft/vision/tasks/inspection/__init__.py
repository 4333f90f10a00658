"""Inspection: whether a component differs from a golden one by enough to be a defect."""
