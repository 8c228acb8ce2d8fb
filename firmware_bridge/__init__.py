"""The connection between a board and a host.

serial_link (bytes) -> decoder (text or binary) -> clock (times and gaps)

`simulator` replaces a board with a recording or a synthetic `wearer`. `arduino/` is the firmware.
"""
