"""The jobs of the accuracy benchmark. Each takes a client and runs to its end."""
