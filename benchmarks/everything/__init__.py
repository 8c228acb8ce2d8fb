"""Benchmark every command and the Python API, on a typical input and on one ten times as large.

    python -m benchmarks.everything [NAME...]       the rows whose names contain a NAME

Each job runs in a new process, alternating with its peer or baseline, which does the minimum work
for the same input without edge-har. A command's time is its whole process's, start-up
and children included; a call's excludes imports and model loading. Times are CPU seconds on
all threads, the minimum of up to three runs. Memory is the process's peak resident size.

The inputs are generated, and were not used for tuning. Videos require ../shared/data and ffmpeg.
"""
