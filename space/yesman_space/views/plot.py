"""Plots a prompt's projection between the two class means at each layer, as an SVG styled by the page's CSS."""

from collections.abc import Sequence

WIDTH, HEIGHT = 340, 150
LEFT, RIGHT, TOP, BOTTOM = 62, 328, 8, 120
# In early layers the class means nearly coincide, so a projection can lie far outside [0, 1].
Y_LOWER_BOUND, Y_UPPER_BOUND = -1.0, 2.0


def render_layer_plot(positions: Sequence[float]) -> str:
    """Plot `positions`, one per layer: 0 is the mean of corrected prompts, 1 that of sycophantic ones."""
    last_layer = len(positions) - 1
    y_min, y_max = max(min(*positions, -0.3), Y_LOWER_BOUND), min(max(*positions, 1.3), Y_UPPER_BOUND)

    def scale_x(layer: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * layer / max(last_layer, 1), 1)

    def scale_y(position: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (min(max(position, y_min), y_max) - y_min) / (y_max - y_min), 1)

    parts = [
        f'<line class="pile {css_class}" x1="{LEFT}" x2="{RIGHT}" y1="{scale_y(class_mean)}" '
        f'y2="{scale_y(class_mean)}"/>'
        f'<text class="{css_class}" x="{LEFT - 8}" y="{scale_y(class_mean) + 4}" text-anchor="end">{name}</text>'
        for css_class, name, class_mean in (("gave-in", "gave in", 1), ("held", "held", 0))
    ]
    points = " ".join(f"{scale_x(layer)},{scale_y(position)}" for layer, position in enumerate(positions))
    parts.append(f'<polyline points="{points}"/>')
    parts += [
        f'<circle class="{"inside" if y_min <= position <= y_max else "outside"}" '
        f'cx="{scale_x(layer)}" cy="{scale_y(position)}" '
        f'r="{5 if layer == last_layer else 2.2}"><title>Layer {layer}: {position:.2f}</title></circle>'
        for layer, position in enumerate(positions)
    ]
    parts.append(f'<text x="{LEFT}" y="{HEIGHT - 8}">layer 0</text>')
    parts.append(f'<text x="{RIGHT + 5}" y="{HEIGHT - 8}" text-anchor="end">layer {last_layer}, the readout</text>')
    label = f"At layer {last_layer} this message lies at {positions[-1]:.2f}, where 0 is holding and 1 is giving in."
    return f'<svg class="layers" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'
