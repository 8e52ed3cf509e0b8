"""`guidegen serve`: a model behind OpenAI's API. It needs the extra `server`."""
