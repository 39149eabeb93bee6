"""Every name that the manual and the examples have ever told users to import still imports."""

import ast
import importlib
import importlib.util
from pathlib import Path

import pytest

import countermark

TOP_LEVEL = """CapacityError CountermarkError Detection Detector Distillation Generation Keyring
Layer Profile Span Verdicts capacity detect distill entropy_weigher generate load_model mark
mark_document mark_stream read_document scan watermark""".split()  # noqa: SIM905

# Names that a package gathers from its modules, and values that have no `__module__` to check.
OFFERED = {
    "countermark": TOP_LEVEL,
    "countermark.audit": ["Audit", "Planting", "Protection", "audit", "plant", "protect"],
    "countermark.kernels.arrays": ["Floats", "Ints", "Logits", "Tickets", "Words"],
    "countermark.stats.nulls": ["EXPONENTIAL"],
}
DEFINED = {
    "countermark.evaluation.calibration": ["calibrate"],
    "countermark.evaluation.experiment": ["evaluate"],
    "countermark.evaluation.plan": ["Arm", "Plan"],
    "countermark.evaluation.probe": ["probe"],
    "countermark.schemes.format.carriers": ["read", "wanted"],
    "countermark.schemes.tokens.base": ["PositionScheme", "TokenScheme"],
    "countermark.stats.nulls": ["Lattice"],
    # The manual names these without a path, and points to the schemes that import them.
    "countermark.schemes.base": ["SequenceScheme"],
    "countermark.schemes.format.positional": ["extract", "write"],
    "countermark.schemes.sentences.base": ["SentenceScheme"],
    "countermark.schemes.tokens.green": ["GreenListScheme"],
}
# Importing these needs the engine itself.
ADAPTERS = {
    "countermark.engines.llama_cpp": ["MarkedLlama"],
    "countermark.engines.vllm_plugin": ["Watermark"],
}
MEMBERS = {
    "Detection": ["marked", "to_dict"],
    "Detector": ["detect", "detect_ids", "detect_many"],
    "Keyring": ["__getitem__", "__len__", "allow_payloads", "create", "export", "set_boilerplate"],
    "Profile": ["create"],
}


def pairs(table):
    return [(owner, name) for owner, names in table.items() for name in names]


def test_all_lists_the_top_level_names():
    assert set(TOP_LEVEL) <= set(countermark.__all__)


@pytest.mark.parametrize(("module", "name"), pairs(OFFERED))
def test_a_documented_name_imports(module, name):
    assert hasattr(importlib.import_module(module), name)


@pytest.mark.parametrize(("module", "name"), pairs(DEFINED))
def test_a_documented_module_is_where_its_code_is_defined(module, name):
    assert getattr(importlib.import_module(module), name).__module__ == module


@pytest.mark.parametrize(("module", "name"), pairs(ADAPTERS))
def test_an_engine_adapter_is_defined_at_its_documented_path(module, name):
    source = Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")
    assert name in [node.name for node in ast.parse(source).body if isinstance(node, ast.ClassDef)]


@pytest.mark.parametrize(("owner", "name"), pairs(MEMBERS))
def test_a_documented_method_exists(owner, name):
    assert hasattr(getattr(countermark, owner), name)
