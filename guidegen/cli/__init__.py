"""The `guidegen` command. Heavy imports are inside its functions, so that `--help` is fast."""
