"""Text and tokens: vocabularies, chat templates, token healing and stops. No model runs here."""
