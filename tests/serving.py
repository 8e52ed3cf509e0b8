"""A real server on loopback, in a thread."""

import threading
from contextlib import contextmanager

from guidegen.server.listening import Server, listen, url_of
from guidegen.server.settings import Settings


@contextmanager
def serving(model, **settings):
    """Gives the URL, such as http://127.0.0.1:43210. `settings` are those of `Settings`."""
    settings = Settings(**{"port": 0, "grace_seconds": 0, **settings})
    server = Server(model, settings)
    with listen(settings) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = url_of(listener)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
