"""What a trace, a step list or a table of timings says about scaling. No I/O."""
