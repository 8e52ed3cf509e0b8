"""GGUF models, through llama.cpp's batch and sequence-memory calls. Nothing here imports torch."""
