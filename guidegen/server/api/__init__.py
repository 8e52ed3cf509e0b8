"""The routes of OpenAI's API, and vLLM's `/tokenize`.

A chat or completion request is validated (`parameters`) and becomes one or more runs of a program
(`runs`). Their output is read as deltas, which `delivery` sends in the route's format.
"""
