"""The engine for a model in this process: the decode loop, its scheduler and its sequences."""
