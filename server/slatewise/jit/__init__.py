"""How kernels are compiled, cached, linked and given memory.

Every use of Numba's or CPython's internals is in this package, and nothing in it knows about slates.
"""
