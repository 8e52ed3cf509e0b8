"""`guidegen serve`: one model behind OpenAI's API. It needs the extra `server`.

Every request passes through `middleware`, and then goes to a route: OpenAI's are in `api`, those
that run templates and extract are in `programs`, and the web page is in `playground`.
"""
