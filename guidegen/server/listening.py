"""Opening the listening socket, and running uvicorn on it."""

import asyncio
import socket
from types import FrameType

import uvicorn

from guidegen.errors import InputError
from guidegen.model import Model
from guidegen.server.app import create_app
from guidegen.server.service import Service
from guidegen.server.settings import Settings

_SECONDS_TO_SEND_ERRORS = 2  # after the grace period, for the requests that it cancels
_KEEP_ALIVE_SECONDS = 75  # longer than clients keep one, so none closes as it is reused


def listen(settings: Settings) -> socket.socket:
    """Open the server's socket, or raise InputError. Port 0 takes any free port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise InputError(
            f"Cannot listen on {settings.host}, port {settings.port}: {cause}. "
            "Choose another --host or --port."
        ) from error
    # Connections inherit it. Without it, a small event waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """The uvicorn server for a model.

    When told to stop, it lets requests run for the grace period, and answers the rest with 503.
    """

    def __init__(self, model: Model, settings: Settings) -> None:
        app = create_app(model, settings)
        self.service: Service = app.state.service
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=round(settings.grace_seconds) + _SECONDS_TO_SEND_ERRORS,
        )
        super().__init__(config)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start to shut down, or at a second signal, end the grace period at once.

        Unlike uvicorn's own handler, this lets `run` return.
        """
        if self.should_exit:
            asyncio.get_running_loop().call_soon_threadsafe(self.service.close)
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        grace = self.service.settings.grace_seconds
        asyncio.get_running_loop().call_later(grace, self.service.close)
        await super().shutdown(sockets)
        self.service.templates.close()
