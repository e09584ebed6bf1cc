"""The tape, how it is recorded, and its evaluators that need no compiling."""
