"""Text and tokens: vocabularies, prompts, healing and stops. Nothing here knows a model."""
