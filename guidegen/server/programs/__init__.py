"""The routes that run a template from a request, and the route that extracts.

Such a template is untrusted code, so it is compiled and rendered in a child process with resource
limits (`child`). There it runs on a stand-in for the transcript (`proxy`), which sends each step to
the server. The server carries the step out on a real transcript (`replay`).

Child processes import this package, so this file imports nothing.
"""
