"""Back ends: tokens in, logits out. Nothing here knows a constraint."""
