"""Draws docs/failover.svg."""

from .. import tools
from .deaths import TIMEOUT_SECONDS, Seen

PATH = tools.ROOT / "docs/failover.svg"
# In the order of a Downtime's parts.
PARTS = {
    "Until EC2 says that it is off": "#8c959f",
    "Kubernetes' wait, or eks-steward": "#cf222e",
    "EBS": "#bf8700",
    "The kubelet": "#0969da",
}
NOTE = "Real Kubernetes, kubelets and containers; simulated AWS. docs/performance.md has the method."
WIDTH, LEFT, LONGEST, ROW = 860, 250, 400, 24


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}"{style}>{text}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _seconds(value: float) -> str:
    return f"{value:.{1 if value < 10 else 0}f} s"


def _bar(top: int, who: str, seen: Seen) -> list[str]:
    shapes, x = [_text(LEFT - 10, top + 14, who, ' text-anchor="end"')], float(LEFT)
    for seconds, colour in zip(seen.downtime or [TIMEOUT_SECONDS], PARTS.values(), strict=False):
        shapes.append(_box(x, top, seconds * LONGEST / TIMEOUT_SECONDS, 18, colour))
        x += seconds * LONGEST / TIMEOUT_SECONDS
    total = _seconds(seen.writes_after) if seen.downtime else "still down"
    failing = _text(WIDTH - 16, top + 14, _seconds(seen.failing_seconds), ' text-anchor="end"')
    return [*shapes, _text(x + 8, top + 14, total), failing]


def draw(deaths: dict[str, tuple[Seen, Seen]]) -> None:
    """Each death as Kubernetes and EKS alone meet it, and with eks-steward."""
    bold = ' font-weight="bold"'
    shapes = [
        _text(LEFT, 26, "Until the database writes again", bold),
        _text(WIDTH - 16, 26, "Requests fail for", bold + ' text-anchor="end"'),
    ]
    top = 42
    for name, (alone, tended) in deaths.items():
        shapes += [_text(16, top + 14, name.capitalize(), bold), *_bar(top, "EKS alone", alone)]
        shapes += _bar(top + ROW, "eks-steward", tended)
        top += 2 * ROW + 14
    x = 16
    for label, colour in PARTS.items():
        shapes += [_box(x, top, 12, 12, colour), _text(x + 18, top + 11, label)]
        x += 48 + 7 * len(label)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 48}"',
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        *shapes,
        _text(16, top + 36, NOTE, ' font-size="11" fill="#57606a"'),
        "</svg>",
    ]
    PATH.write_text("\n".join(lines) + "\n")
    print(f"  drew {PATH.relative_to(tools.ROOT)}")
