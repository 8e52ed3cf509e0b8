import pytest

from tests.byte_models import CHAT, random_model
from tests.server.programs.client import Client
from tests.serving import serving


@pytest.fixture(scope="package")
def lm():
    with random_model(chat_template=CHAT) as model:
        yield model


@pytest.fixture(scope="package")
def client(lm):
    with serving(lm) as url:
        yield Client(url)
