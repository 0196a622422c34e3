"""`slatewise compare`: judges an experiment by the value of each user to each arm."""
