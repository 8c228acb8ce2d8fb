"""Labels, bouts, repetitions and form, from scores and signals."""
