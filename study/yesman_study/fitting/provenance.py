"""Records how a vector or a study was produced."""

import platform
from importlib.metadata import version

from yesman_engine.model.context import ModelContext
from yesman_study.reporting.schema import ProtocolName, Provenance

_RECORDED_PACKAGES = ("yesman-direction", "torch", "transformers")


def build_provenance(
    context: ModelContext,
    protocol: ProtocolName,
    seed: int = 0,
    *,
    revision: str | None = None,
    own_facts: bool = False,
    own_phrasings: bool = False,
) -> Provenance:
    return Provenance(
        protocol=protocol,
        revision=revision,
        dtype=context.view.precision,
        device=context.view.device.type,
        seed=seed,
        own_facts=own_facts,
        own_phrasings=own_phrasings,
        versions={"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES},
    )
