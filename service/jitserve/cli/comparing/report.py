"""Prints how two versions differ, aspect by aspect."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from jitserve.cli.comparing.answers import Outcome, cases, try_case
from jitserve.cli.comparing.side import Side
from jitserve.output.logs import printable
from jitserve.output.tables import print_table
from jitserve.wire.json_writing import plain_numbers
from jitserve.wire.quoting import not_found, quote
from jitserve_engines.errors import InputError
from jitserve_engines.tensors.signature import describe_all

_COLUMNS = ("function", "inputs", "answers", "largest difference", "A, ms", "B, ms", "B / A")


@dataclass(frozen=True)
class Options:
    functions: Sequence[str]
    files: Sequence[str]
    tolerance: float
    max_slowdown: float | None
    ignored: Collection[str]


def compare_sides(a: Side, b: Side, options: Options) -> bool:
    """Whether nothing differs that counts. Raises `Error` if that cannot be told."""
    for label, side in (("A", a), ("B", b)):
        _say(f"{label} is {side.location}: {side.version.model}, version {side.version.name}")
    known = list({**a.version.functions, **b.version.functions})
    if unknown := [name for name in options.functions if name not in known]:
        raise not_found("neither has the function", unknown[0], known)
    names = options.functions or list(filter(a.depends_on_model, known))
    shared = [n for n in names if n in a.version.functions and n in b.version.functions]
    differs = {
        "signatures": _show_changes("signatures", _signatures(a, names), _signatures(b, names)),
        "attributes": _show_changes("attributes", _attributes(a), _attributes(b)),
    }
    outcomes = _show_answers(a, b, shared, options)
    differs["answers"] = any(map(_differs, outcomes))
    differs["speed"] = _is_too_slow(outcomes, options.max_slowdown)
    if found := [name for name, yes in differs.items() if yes and name not in options.ignored]:
        _say(f"A and B differ in: {', '.join(found)}.")
        return False
    if not any(each.difference for each in outcomes) and "answers" not in options.ignored:
        raise InputError("no answers could be compared. Give --input, or --ignore answers.")
    _say("A and B differ only in what is ignored." if any(differs.values()) else "A and B agree.")
    return True


def _signatures(side: Side, names: Collection[str]) -> dict[str, str]:
    return {
        name: f"({describe_all(each.parameters)}) -> ({describe_all(each.results)})"
        for name, each in side.version.signatures.items()
        if name in names
    }


def _attributes(side: Side) -> dict[str, object]:
    return {each.name: plain_numbers(each.value) for each in side.version.attributes}


def _show_changes(aspect: str, first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    """Returns whether there are any."""
    changed = [name for name in {**first, **second} if first.get(name) != second.get(name)]
    _say(f"\nThe {aspect} {'differ:' if changed else 'are the same.'}")
    if changed:
        rows = ((name, *_cells(first.get(name), second.get(name))) for name in changed)
        print_table(("name", "A", "B"), rows)
    return bool(changed)


def _cells(first: object, second: object) -> list[str]:
    """Long lists, such as of labels, are shown from where they part."""
    if isinstance(first, list) and isinstance(second, list):
        pairs = enumerate(zip(first, second, strict=False))
        at = next((n for n, (x, y) in pairs if x != y), min(len(first), len(second)))
        return [f"{len(each)} items; from [{at}]: {quote(each[at:])}" for each in (first, second)]
    return ["absent" if each is None else str(each) for each in (first, second)]


def _show_answers(a: Side, b: Side, functions: Sequence[str], options: Options) -> list[Outcome]:
    tried = [
        (case, try_case(a, b, case, options.tolerance))
        for case in list(cases(a, b, functions, options.files) if functions else ())
    ]
    if tried:
        print_table(_COLUMNS, ((c.function, c.origin, *_measures(each)) for c, each in tried))
    called = {case.function for case, _ in tried}
    if untried := [name for name in functions if name not in called]:
        _say(f"Not called, for lack of inputs: {', '.join(untried)}.")
    return [outcome for _, outcome in tried]


def _measures(outcome: Outcome) -> list[str]:
    if outcome.difference is None or outcome.seconds is None:
        first, second = outcome.errors
        who = "both fail" if first and second else "A FAILS" if first else "B FAILS"
        return [f"{who}: {second or first}"]
    (agrees, largest), (a, b) = outcome.difference, outcome.seconds
    times = f"{1e3 * a:.2f}", f"{1e3 * b:.2f}", f"{b / a:.2f}"
    return ["agree" if agrees else "DIFFER", f"{largest:.3g}", *times]


def _differs(outcome: Outcome) -> bool:
    return not (outcome.difference.agrees if outcome.difference else all(outcome.errors))


def _is_too_slow(outcomes: Sequence[Outcome], most: float | None) -> bool:
    timed = filter(None, (each.seconds for each in outcomes))
    return most is not None and any(b > most * a for a, b in timed)


def _say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), flush=True)
