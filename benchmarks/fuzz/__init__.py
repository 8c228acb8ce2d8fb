"""Feeds damaged input to each of our own parsers, and reports every fault.

A case is a valid sample of one format with a few seeded mutations, read the way that a user's run
reads it. It must give a result or one line of EdgeHarError. These are faults:

- any other exception, or a warning from Python or numpy;
- over 2 s of CPU time, or a peak memory over 128 MiB above where it began;
- a corrupt value. That is NaN or infinity; any changed value in a format with checksums; and, in
  text with its head intact, more changed samples than there are changed lines.

Checksums reject most mutations early, so those formats are also mutated before their checksums are
computed. The same seed gives the same cases, and each fault's input is kept.
"""
