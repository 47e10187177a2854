"""Draws the step response as SVG: one panel a method, with its median and its spread."""

import statistics
from collections import defaultdict

from tests.bench.accuracy.model import HOLD_SECONDS

_PANELS = (
    ("The adapter", "#0072b2"),
    ("Fixed 15 s window", "#d55e00"),
    ("Fixed 60 s window", "#007a5a"),
)
_LAST_SECOND = HOLD_SECONDS + 60
_LEAD_SECONDS = 14
_WIDTH, _HEIGHT = 900, 340
_LEFT, _TOP, _PANEL_WIDTH, _PANEL_HEIGHT, _GAP = 60, 36, 260, 220, 20


def render(traces, change):
    served = _served_by_second(traces)
    truth = _points(
        (second, percent)
        for start, end, percent in (
            (-_LEAD_SECONDS, 0, change.low),
            (0, HOLD_SECONDS, change.high),
            (HOLD_SECONDS, _LAST_SECOND, change.low),
        )
        for second in (start, end)
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        'font-family="sans-serif" font-size="13" text-anchor="middle" fill="#222">',
        f"<title>Served CPU as a guest steps from {change.low}% to {change.high}% and back</title>",
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>',
        *(_text(_LEFT - 24, _TOP + _y(each) + 4, f"{each}%") for each in range(0, 101, 20)),
        _text(_WIDTH / 2, _HEIGHT - 42, "Seconds since the load rose"),
        _text(
            _WIDTH / 2,
            _HEIGHT - 14,
            "Dashed: the true load. Solid: the median served value. "
            f"Shaded: 5th to 95th percentile of {len(traces):,} runs.",
        ),
    ]
    for method in range(len(_PANELS)):
        parts += _panel(method, served, truth)
    return "\n".join([*parts, "</svg>\n"])


def _served_by_second(traces):
    """A value is served from its scrape until the next."""
    served = defaultdict(list)
    for trace in traces:
        for second in range(-_LEAD_SECONDS, _LAST_SECOND + 1):
            served[second].append(next(each for at, each in reversed(trace) if at <= second))
    return served


def _panel(method, served, truth):
    title, colour = _PANELS[method]
    cuts = {
        second: statistics.quantiles([each[method] for each in values], n=20)
        for second, values in served.items()
    }
    low, median, high = ([(at, each[cut]) for at, each in cuts.items()] for cut in (0, 9, 18))
    grid = "".join(f"M0 {_y(percent):g}h{_PANEL_WIDTH}" for percent in range(0, 101, 20))
    return [
        f'<g transform="translate({_LEFT + method * (_PANEL_WIDTH + _GAP)} {_TOP})">',
        f'<text x="{_PANEL_WIDTH / 2:g}" y="-14" font-weight="bold">{title}</text>',
        f'<path d="{grid}" stroke="#ddd"/>',
        *(_text(_x(each), _PANEL_HEIGHT + 18, each) for each in range(0, _LAST_SECOND + 1, 30)),
        f'<polygon points="{_points(low + high[::-1])}" fill="{colour}" fill-opacity="0.25"/>',
        f'<polyline points="{truth}" fill="none" stroke="#222" stroke-dasharray="4 3"/>',
        f'<polyline points="{_points(median)}" fill="none" stroke="{colour}" stroke-width="2"/>',
        "</g>",
    ]


def _text(x, y, content):
    return f'<text x="{x:.0f}" y="{y:.0f}">{content}</text>'


def _points(pairs):
    return " ".join(f"{_x(second):.1f},{_y(percent):.1f}" for second, percent in pairs)


def _x(second):
    return _PANEL_WIDTH * (second + _LEAD_SECONDS) / (_LAST_SECOND + _LEAD_SECONDS)


def _y(percent):
    return _PANEL_HEIGHT * (1 - percent / 100)
