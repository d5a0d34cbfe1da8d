"""Every metric, from a worker that serves nothing."""

import asyncio
from unittest.mock import Mock

from jitserve.core.access import Access
from jitserve.server.launch import worker_setups
from jitserve.server.worker import Worker
from jitserve.settings import Settings
from jitserve.telemetry.metrics import metric_families
from tests.manual.markdown import code, table


def lines():
    return asyncio.run(_lines())


async def _lines():
    """A worker needs an event loop."""
    settings = Settings.model_construct(model_memory=1)
    (setup,) = worker_setups(settings, Access(settings), listeners={}, count=1)
    dispatcher = Worker(setup, supervisor=Mock(pid=0)).dispatcher
    families = metric_families(
        dispatcher.catalog, dispatcher.memory, dispatcher.sequences, settings.model_memory
    )
    ours = [each for each in families if each.name.startswith("jitserve_")]
    return table(["Metric", "Type", "Labels", "Meaning"], map(row, ours))


def row(family):
    name = family.name + ("_total" if family.type == "counter" else "")
    labels = code(*family._labelnames).replace(code("model", "version", "function", "device"), "*")
    return [code(name), family.type, labels, family.documentation]
