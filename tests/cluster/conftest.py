import pytest

import moonwire
from processes import Remote
from stores import KINDS


@pytest.fixture
def serve():
    """Starts a server of the given class."""
    started = []

    def start(kind, *flags, **options):
        started.append(kind(*flags, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture(params=KINDS)
def store(request, serve):
    return serve(KINDS[request.param])


@pytest.fixture
def start():
    """Starts an engine in this process."""
    started = []

    def start(name=None, metadata="P2PHANDSHAKE", protocol="auto", **settings):
        started.append(
            moonwire.Engine(name, metadata=metadata, protocol=protocol, settings=settings)
        )
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def spawn():
    """Starts an engine in another process, with a region of 64 bytes."""
    started = []

    def start(name, metadata="P2PHANDSHAKE", **settings):
        setup = f"""
            import moonwire
            engine = moonwire.Engine({name!r}, metadata={metadata!r}, settings={settings!r})
            memory = bytearray(64)
            region = engine.register(memory)
        """
        started.append(Remote(setup))
        started[-1].span = started[-1]("region")
        return started[-1]

    yield start
    for each in started:
        each.kill()
