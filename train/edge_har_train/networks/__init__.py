"""Builders of the networks, as ordinary Keras models.

The functions that take `features` are second stages, for the output of a layer of that name.
"""
