"""Fast paths of search: binary causes, with rows and weights rounded to small integers."""
