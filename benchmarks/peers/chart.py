"""Time per step against the length of the run, as SVG."""

COLOURS = "#0969da", "#bf3989", "#9a6700", "#1a7f37", "#8250df"
LEFT, RIGHT, TOP, BOTTOM = 50, 610, 30, 290


def chart(curves):
    steps = max(max(curve) for curve in curves.values())
    ceiling = (max(max(curve.values()) for curve in curves.values()) // 20 + 1) * 20

    def x(step):
        return round(LEFT + (RIGHT - LEFT) * step / steps)

    def y(ms):
        return round(BOTTOM - (BOTTOM - TOP) * ms / ceiling)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 330" font-family="sans-serif" font-size="12">',
        '<rect width="700" height="330" fill="white"/>',
        f'<text x="{LEFT}" y="18">Milliseconds from a reply to the next request, by step</text>',
    ]
    for ms in range(0, int(ceiling) + 1, 20):
        parts.append(f'<path d="M{LEFT} {y(ms)}H{RIGHT}" stroke="#d0d7de"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(ms) + 4}" text-anchor="end">{ms}</text>')
    parts += (f'<text x="{x(n)}" y="{BOTTOM + 18}" text-anchor="middle">{n}</text>' for n in range(0, steps + 1, 200))
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        points, (step, ms) = " ".join(f"{x(n)},{y(value)}" for n, value in sorted(curve.items())), max(curve.items())
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<text x="{x(step) + 6}" y="{y(ms) + 4}" fill="{colour}">{name}</text>')
    return "\n".join([*parts, "</svg>\n"])
