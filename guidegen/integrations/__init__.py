"""guidegen inside other libraries: logits processors for their decode loops, and Ray."""
