"""The model of Peng et al. 2023: a user wants one type of item, and uses only the best few."""
