"""When each reading of a series counts as having happened."""
