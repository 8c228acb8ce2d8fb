"""Soak-test real `edge-har run` processes, with every output enabled, under injected faults.

Four run at once: a binary board and a text board on ptys, each at 50 times real speed, and two
Motion JPEG cameras on loopback. One of each kind prints JSON Lines and the other draws the live
view in a terminal. All serve the web page to a client, report to a mosquitto of their own and feed
a watchdog, and the cameras' runs save the drawn video.

A round has every fault once. Recovery is the time from a fault's end to a new prediction on the
page, or at the broker. Threads and open files are compared with the time before any fault, and
memory with halfway too, since caches fill first. At the end the device stalls, and SIGTERM comes.
"""
