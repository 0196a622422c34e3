"""Tries many policies on a log, and recommends one."""
