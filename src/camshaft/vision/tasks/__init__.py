"""A module or package for each task. Finding an adapter imports all, so they import big libraries late."""
