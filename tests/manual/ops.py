"""The list of ops, from the registry of lowerings."""

import collections
import inspect
import re

from jitserve_engines.compiler.lowering.ops import all_rules
from jitserve_engines.formats.legacy.spellings import all_spellings
from tests.manual.markdown import code


def rule_targets(spelling):
    """The ops named by the rules in a spelling: a rule itself, or a function that holds some."""
    if isinstance(spelling, str):
        return set(re.findall(r"^(\w+)\(", spelling))
    if not inspect.isfunction(spelling):
        return set()
    held = [*spelling.__code__.co_consts, *inspect.getclosurevars(spelling).nonlocals.values()]
    return set().union(*map(rule_targets, held))


def legacy_names():
    """By op. Under None are those that become several ops, or one that depends on the file."""
    names = collections.defaultdict(list)
    for name, spelling in sorted(all_spellings().items()):
        targets = rule_targets(spelling) & all_rules().keys()
        if name not in all_rules() or targets - {name}:
            names[min(targets) if len(targets) == 1 else None].append(name)
    return names


def family_section(family, rules, legacy):
    """Ops without limits stand in one sentence. Those that share their limits share a line."""
    by_limits = collections.defaultdict(list)
    for rule in sorted(rules, key=lambda rule: rule.name):
        older = code(*legacy[rule.name])
        by_limits[rule.limits].append(code(rule.name) + (f" ({older})" if older else ""))
    plain = by_limits.pop("", [])
    limited = [f"- {', '.join(ops)}: {text.replace('**', '^')}" for text, ops in by_limits.items()]
    paragraphs = (
        f"### {family.replace('_', ' ').capitalize()}",
        ", ".join(plain),
        "\n".join(limited),
    )
    return [f"{each}\n" for each in paragraphs if each]


def lines():
    legacy, families = legacy_names(), collections.defaultdict(list)
    for rule in all_rules().values():
        families[rule.family].append(rule)
    yield from [f"{len(all_rules())} ops are lowered.", ""]
    for family, rules in sorted(families.items()):
        yield from family_section(family, rules, legacy)
    yield from ["### Other legacy ops", "", "These become one or more of the ops above:", ""]
    yield from [code(*legacy[None]) + ".", ""]
