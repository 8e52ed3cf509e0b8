"""The `guidegen` command. Its modules import the engine only once a command runs."""
