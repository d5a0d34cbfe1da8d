"""The race as a bar chart. Each group is scaled to its better peer."""

from benchmarks.wrk import Result

COLOURS = {"jitserve": "#1565c0", "triton": "#78909c", "mosec": "#b0bec5"}
WIDTH, LEFT, RIGHT, TOP = 760, 190, 130, 56
BAR, GAP = 13, 14


def draw(results: dict[tuple[str, int], dict[str, Result]]) -> str:
    peers = {
        row: max(rates[name] for name in ("triton", "mosec") if name in rates).rate
        for row, rates in results.items()
    }
    longest = max(1, *(rates["jitserve"].rate / peers[row] for row, rates in results.items()))
    unit = (WIDTH - LEFT - RIGHT) / longest
    group = len(COLOURS) * BAR + GAP
    parts = [text(10, 20, "Requests a second, scaled to the better peer", 'font-weight="bold"')]
    for n, (name, colour) in enumerate(COLOURS.items()):
        parts += [bar(LEFT + 90 * n, 32, BAR, colour), text(LEFT + 90 * n + 18, 42, name)]
    for n, ((workload, connections), rates) in enumerate(results.items()):
        top = TOP + n * group
        parts.append(text(10, top + 23, f"{workload}, {connections} at a time"))
        for place, (name, colour) in enumerate(COLOURS.items()):
            if name not in rates:  # mosec has no gRPC.
                continue
            ratio, y = rates[name].rate / peers[workload, connections], top + place * BAR
            label = f"{rates[name].rate:,.0f}" + (f" ({ratio:.1f}x)" if place == 0 else "")
            parts += [
                bar(LEFT, y, ratio * unit, colour),
                text(LEFT + ratio * unit + 5, y + 10, label),
            ]
    size = f'width="{WIDTH}" height="{TOP + len(results) * group}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([start, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'
