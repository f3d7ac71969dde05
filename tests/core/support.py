"""What the core's tests share."""

from resolvent._base.drive import drive
from resolvent._calls.operations import exchange


def sweep(broker):
    """Returns whether work is left."""
    engine = broker._source.connect()
    return drive(exchange, engine, [engine.commands.sweep()])[0][0]
