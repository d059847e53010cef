"""The pools that jobs run on."""
