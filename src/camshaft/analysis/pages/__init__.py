"""The pages that show a profile and edit precisions. Their source is in `web`."""
