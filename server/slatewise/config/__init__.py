"""The config file, which the server and the commands share."""
