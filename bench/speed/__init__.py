"""The rows of bench/run, and what measures them. It needs only the standard library."""
