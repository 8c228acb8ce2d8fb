import importlib
import logging
import sys

logging.disable(logging.WARNING)
for part in sys.argv[1:] or ("bouts", "reps", "form", "prmd"):
    importlib.import_module(f"{__package__}.{part}").main()
    print()
