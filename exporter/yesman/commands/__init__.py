"""One module per command, each with a `run_command(args)` function and imported only when that command runs."""
