"""What the client, the library and the server share: conversion, result types and errors.

NumPy is this package's only dependency.
"""
