"""Make and check datasets in the columns that verl reads, by simulation or from a user's files. Start at `api`."""
